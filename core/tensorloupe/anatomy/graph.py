"""What an ONNX graph tells about its tensors, whose own names may be mere numbers."""

from collections.abc import Iterable
from itertools import groupby, pairwise

from tensorloupe.anatomy.names.patterns import leaf_of, module_of
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import is_integral
from tensorloupe.tensor.snapshot import Snapshot

_LARGEST_CONSTANT = 8


def consumer_of(snapshot: Snapshot, name: str) -> str:
    """The operation that a tensor feeds, or nothing."""
    operation = snapshot.entries[name].feeds
    return operation.op if operation else ""


def is_constant(name: str, array: LazyArray) -> bool:
    """Whether a graph's tensor is a shape, an index or a factor, and was not learned."""
    if name.endswith(("weight", "bias")):
        return False
    is_small = array.size <= _LARGEST_CONSTANT and len(array.shape) < 2
    return is_small or is_integral(array.dtype) or "Constant" in name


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
