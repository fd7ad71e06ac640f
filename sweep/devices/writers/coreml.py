"""coremltools' converter, and its compression of weights."""

from pathlib import Path
from typing import Any

import coremltools as ct
import coremltools.optimize.coreml as cto
import numpy as np
import torch
from coremltools.models.neural_network import quantization_utils

from sweep.devices.torch_models import made

_FROM = {"weight_threshold": 200}
_COMPRESSIONS = {
    "int8": (cto.linear_quantize_weights, cto.OpLinearQuantizerConfig("linear", **_FROM)),
    "int4": (
        cto.linear_quantize_weights,
        cto.OpLinearQuantizerConfig(dtype="int4", granularity="per_block", block_size=16, **_FROM),
    ),
    "palette": (cto.palettize_weights, cto.OpPalettizerConfig("kmeans", 6, **_FROM)),
    "groups": (
        cto.palettize_weights,
        cto.OpPalettizerConfig(
            "kmeans", 4, granularity="per_grouped_channel", group_size=8, **_FROM
        ),
    ),
    "joint": (cto.palettize_weights, cto.OpPalettizerConfig("kmeans", 3, **_FROM)),
    "pruned": (cto.prune_weights, cto.OpThresholdPrunerConfig(1e-12, 0.0, **_FROM)),
}


def write(folder: Path, kind: str, form: str) -> list[Any]:
    model, example = made(folder, kind)
    inputs = [
        ct.TensorType(shape=example.shape, dtype=np.float32 if kind == "mobile" else np.int32)
    ]
    traced = torch.jit.trace(model, example)
    if form.startswith("network"):
        converted = ct.convert(traced, inputs=inputs, convert_to="neuralnetwork")
        spec = converted.get_spec()
        if form == "network8":
            spec = quantization_utils._quantize_spec_weights(spec, 8, "_linear_quantization")
        ct.utils.save_spec(spec, str(folder / "model.mlmodel"))
        quantization_utils._dequantize_nn_spec(spec.neuralNetwork)
        layers = spec.neuralNetwork.layers
        found = (
            getattr(getattr(each, each.WhichOneof("layer")), "weights", None) for each in layers
        )
        return [np.array(each.floatValue, np.float32) for each in found if each and each.floatValue]
    converted = ct.convert(
        traced,
        inputs=inputs,
        compute_precision=ct.precision.FLOAT32 if form == "float32" else ct.precision.FLOAT16,
        minimum_deployment_target=ct.target.iOS18
        if form in ("int4", "groups", "joint")
        else ct.target.iOS16,
        skip_model_load=True,
    )
    if form in _COMPRESSIONS:
        compress, options = _COMPRESSIONS[form]
        converted = compress(converted, cto.OptimizationConfig(options))
    if form == "joint":  # The levels of the palettes are quantized in turn.
        options = cto.OpLinearQuantizerConfig(granularity="per_tensor", weight_threshold=4)
        config = cto.OptimizationConfig(options)
        converted = cto.linear_quantize_weights(converted, config, joint_compression=True)
    converted.save(path := str(folder / "model.mlpackage"))
    plain = cto.decompress_weights(ct.models.MLModel(path, skip_model_load=True))
    return [each.val for each in cto.get_weights_metadata(plain, 15).values()]
