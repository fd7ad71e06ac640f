"""What a graph tells about its tensors, whose own names may be mere numbers."""

from collections.abc import Iterable
from itertools import groupby, pairwise

from tensorloupe.anatomy.names.patterns import leaf_of, module_of
from tensorloupe.tensor.dtypes import is_integral
from tensorloupe.tensor.snapshot import Snapshot, Trait

_LARGEST_CONSTANT = 8
_COLOURS = 4
"""A graph may shift and scale each channel of its input image."""


def consumer_of(snapshot: Snapshot, name: str) -> str:
    """The operation that a tensor feeds, or nothing."""
    operation = snapshot.entries[name].feeds
    return operation.op if operation else ""


def is_constant(snapshot: Snapshot, name: str) -> bool:
    """Whether a graph's tensor is a shape, an index or a factor, and was not learned."""
    if name.endswith(("weight", "bias")):
        return False
    array = snapshot.entries[name].array
    if Trait.ONNX in snapshot.traits:
        is_small = array.size <= _LARGEST_CONSTANT and len(array.shape) < 2
        return is_small or is_integral(array.dtype) or "Constant" in name
    # The others give a factor the rank of what it multiplies, and call weights constants too.
    op = consumer_of(snapshot, name)
    largest = _COLOURS if op in ("Add", "Mul") else _LARGEST_CONSTANT
    if op in ("Gemm", "Conv") or "norm" in op.lower():  # Core ML's norms take their epsilon too.
        largest = int(op not in ("Gemm", "Conv"))
    is_small = array.size <= largest and array.size == max(array.shape, default=1)
    return is_small or is_integral(array.dtype)


def is_calibrated(snapshot: Snapshot, name: str) -> bool:
    """Whether it is a limit of the range in which something else is quantized."""
    node = snapshot.entries[name].feeds
    return node is not None and node.op == "FakeQuantize" and name in node.inputs[1:]


def suggested_names(snapshot: Snapshot, weights: Iterable[str]) -> dict[str, str]:
    """For nameless MatMul weights, the name that the bias added after each suggests."""

    def sort_of(name: str) -> str:
        consumer = consumer_of(snapshot, name)
        if consumer.startswith("MatMul"):
            return "weight"
        return "bias" if (consumer, leaf_of(name)) == ("Add", "bias") else ""

    # An optimiser may have put Q, K and V's products ahead of their three biases.
    runs = [(sort, list(names)) for sort, names in groupby(weights, sort_of)]
    return {
        weight: f"{module_of(bias)}.weight"
        for (first, matrices), (second, biases) in pairwise(runs)
        if (first, second) == ("weight", "bias") and len(matrices) == len(biases)
        for weight, bias in zip(matrices, biases, strict=True)
    }
