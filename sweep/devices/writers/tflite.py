"""TensorFlow's converter to TFLite, read back by LiteRT."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from sweep.devices.keras_models import made


def write(folder: Path, kind: str, form: str) -> list[Any]:
    model, example = made(folder, kind)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if form != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if form == "static":
        # An embedding is clipped to the range of the rows that calibration has seen.
        samples = [example] if kind == "mobile" else np.arange(48, dtype=np.int32).reshape(4, 1, 12)
        converter.representative_dataset = lambda: [[sample] for sample in samples]
    (folder / "model.tflite").write_bytes(data := converter.convert())
    return loaded(data)


def loaded(data: bytes) -> list[Any]:
    interpreter, model = Interpreter(model_content=data), schema.Model.GetRootAs(data)
    arrays = []
    for details in interpreter.get_tensor_details():
        if model.Buffers(model.Subgraphs(0).Tensors(details["index"]).Buffer()).DataLength():
            values = np.asarray(interpreter.get_tensor(details["index"]))
            given = details["quantization_parameters"]
            arrays.append(values)
            if given["scales"].size:
                along = [-1 if n == given["quantized_dimension"] else 1 for n in range(values.ndim)]
                along = along if values.ndim > 1 else [-1]
                zeros, scales = (given[key].reshape(along) for key in ("zero_points", "scales"))
                arrays.append((values.astype(np.float64) - zeros) * scales)
    return arrays
