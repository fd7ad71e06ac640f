"""ONNX Runtime's methods. The right answer is what it makes of an identity matrix."""

from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization as q
from onnxruntime.quantization import matmul_nbits_quantizer as nbits

_ROLES = {"up": (112, 128), "down": (128, 112)}
_SHAPES = {f"layers.{n}.{role}": shape for n in (0, 1) for role, shape in _ROLES.items()}


def _source(home: Path) -> onnx.ModelProto:
    random, nodes, inputs, outputs, weights = np.random.default_rng(0), [], [], [], []
    for name, shape in _SHAPES.items():
        values = random.normal(0, 0.05, shape).astype(np.float32)
        weights.append(numpy_helper.from_array(values, f"{name}.weight"))
        nodes.append(
            helper.make_node("MatMul", [f"{name}.x", f"{name}.weight"], [name], f"/{name}")
        )
        inputs.append(helper.make_tensor_value_info(f"{name}.x", 1, ["n", shape[0]]))
        outputs.append(helper.make_tensor_value_info(name, 1, ["n", shape[1]]))
    graph = helper.make_graph(nodes, "layers", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    onnx.save(model, home / "source.onnx")
    return model


def _right(path: Path) -> dict[str, np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    eyes = {f"{name}.x": np.eye(shape[0], dtype=np.float32) for name, shape in _SHAPES.items()}
    results = onnxruntime.InferenceSession(path, options).run(list(_SHAPES), eyes)
    return {f"{name}.weight": each for name, each in zip(_SHAPES, results, strict=True)}


def _in_blocks(config, home: Path, **options) -> dict[str, np.ndarray]:
    made = nbits.MatMulNBitsQuantizer(_source(home), block_size=32, algo_config=config, **options)
    made.process()
    onnx.save(getattr(made.model, "model", made.model), home / "quantized.onnx")
    return _right(home / "quantized.onnx")


def _dynamic(home: Path, **options) -> dict[str, np.ndarray]:
    _source(home)
    q.quantize_dynamic(home / "source.onnx", home / "quantized.onnx", **options)
    return _right(home / "quantized.onnx")


_default = partial(nbits.DefaultWeightOnlyQuantConfig, 32)
CASES = {
    **{f"int{n}": partial(_in_blocks, _default(bits=n), bits=n) for n in (2, 4, 8)},
    "int4-symmetric": partial(_in_blocks, _default(True)),
    "qdq": partial(_in_blocks, _default(quant_format=q.QuantFormat.QDQ)),
    "rtn": partial(_in_blocks, nbits.RTNWeightOnlyQuantConfig()),
    "rtn-symmetric": partial(_in_blocks, nbits.RTNWeightOnlyQuantConfig(), is_symmetric=True),
    "k-quant": partial(_in_blocks, nbits.KQuantWeightOnlyQuantConfig()),
    "hqq": partial(_in_blocks, nbits.HQQWeightOnlyQuantConfig(32)),
    "dynamic": _dynamic,
    "dynamic-columns": partial(_dynamic, per_channel=True, weight_type=q.QuantType.QUInt8),
}
