"""OpenVINO's converter, and NNCF's compression and quantization."""

from pathlib import Path
from typing import Any

import nncf
import openvino as ov

from sweep.devices.torch_models import made

_MODES = {
    "int8": "INT8_ASYM",
    "int4": "INT4_SYM",
    "nf4": "NF4",
    "mxfp4": "MXFP4",
    "fp8": "FP8_E4M3",
    "codebook": "CB4",
}


def write(folder: Path, kind: str, form: str) -> list[Any]:
    model, example = made(folder, kind)
    graph = ov.convert_model(model, example_input=example)
    if form in _MODES:
        options = {} if form == "int8" else {"group_size": 32 if form == "mxfp4" else 16}
        graph = nncf.compress_weights(graph, mode=nncf.CompressWeightsMode[_MODES[form]], **options)
    if form == "static":
        data = nncf.Dataset([example.numpy()])
        unchanged = nncf.AdvancedQuantizationParameters(disable_bias_correction=True)
        graph = nncf.quantize(graph, data, subset_size=1, advanced_parameters=unchanged)
    ov.save_model(graph, folder / "model.xml", compress_to_fp16=form == "float16")
    graph = ov.Core().read_model(folder / "model.xml")
    constant, outputs = set(), []
    for node in graph.get_ordered_ops():
        op = node.get_type_name()
        sources = {value.get_node().get_name() for value in node.input_values()}
        if op != "Parameter" and sources <= constant:
            constant.add(node.get_name())
        elif (
            op in ("MatMul", "Convolution")
            and node.input_value(1).get_node().get_name() in constant
        ):
            outputs.append(node.input_value(1))
    # The runtime works out each weight as its layer gets it.
    exact = {"INFERENCE_PRECISION_HINT": "f32"}
    return list(ov.Core().compile_model(ov.Model(outputs, []), "CPU", exact)([]).values())
