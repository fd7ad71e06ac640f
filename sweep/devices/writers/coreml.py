"""coremltools' converter, and its compression of weights."""

from pathlib import Path
from typing import Any

import coremltools as ct
import coremltools.optimize.coreml as cto
import numpy as np
import torch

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
    "pruned": (cto.prune_weights, cto.OpThresholdPrunerConfig(1e-12, 0.0, **_FROM)),
}


def write(folder: Path, kind: str, form: str) -> list[Any]:
    model, example = made(folder, kind)
    inputs = [
        ct.TensorType(shape=example.shape, dtype=np.float32 if kind == "mobile" else np.int32)
    ]
    traced = torch.jit.trace(model, example)
    if form == "network":
        converted = ct.convert(traced, inputs=inputs, convert_to="neuralnetwork")
        converted.save(str(folder / "model.mlmodel"))
        layers = converted.get_spec().neuralNetwork.layers
        found = (
            getattr(getattr(each, each.WhichOneof("layer")), "weights", None) for each in layers
        )
        return [np.array(each.floatValue, np.float32) for each in found if each and each.floatValue]
    converted = ct.convert(
        traced,
        inputs=inputs,
        compute_precision=ct.precision.FLOAT32 if form == "float32" else ct.precision.FLOAT16,
        minimum_deployment_target=ct.target.iOS18
        if form in ("int4", "groups")
        else ct.target.iOS16,
        skip_model_load=True,
    )
    if form in _COMPRESSIONS:
        compress, options = _COMPRESSIONS[form]
        converted = compress(converted, cto.OptimizationConfig(options))
    converted.save(path := str(folder / "model.mlpackage"))
    plain = cto.decompress_weights(ct.models.MLModel(path, skip_model_load=True))
    return [each.val for each in cto.get_weights_metadata(plain, 15).values()]
