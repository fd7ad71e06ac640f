"""What ONNX's operations, and ONNX Runtime's own, take from the tensors of a graph."""

import re

from tensorloupe.tensor.snapshot import Operation

_RECURRENT = re.compile(r"LSTM|GRU|RNN")
_TAKES_WEIGHT = re.compile(rf"MatMul|Gemm|Conv|Attention|{_RECURRENT.pattern}")
_TAKES_CODES = re.compile(r"Dequantize|NBits|Bnb4|Integer|^Q[A-Z]|Quantize[A-Z]|Quantized")
TAKES_BIAS = ("Add", "Gemm", "Conv")


def takes_weight(op: str) -> bool:
    return _TAKES_WEIGHT.search(op) is not None


def takes_codes(op: str) -> bool:
    return _TAKES_CODES.search(op) is not None


def is_product(op: str) -> bool:
    """Whether it multiplies by a matrix of (inputs, outputs)."""
    return "MatMul" in op


def is_weight_of(name: str, node: Operation | None) -> bool:
    """The second input is the weight. A recurrent layer has two."""
    if node is None or not takes_weight(node.op):
        return False
    return name in node.inputs[1 : 3 if _RECURRENT.search(node.op) else 2]
