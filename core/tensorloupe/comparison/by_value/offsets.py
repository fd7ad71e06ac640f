"""What a converter folds into a bias: the offset of the norm before, or an activation's shift."""

from collections.abc import Iterator

import numpy as np

from tensorloupe.anatomy.names.patterns import leaf_of, norm_slot_of
from tensorloupe.anatomy.names.reading import role_of
from tensorloupe.anatomy.names.vocabulary import Role
from tensorloupe.anatomy.transforms import transform
from tensorloupe.anatomy.weight import Weight
from tensorloupe.comparison.by_value.search import Search
from tensorloupe.engine.cache.origins import derived
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.arrays.views import reshape, transpose
from tensorloupe.tensor.dtypes import Array, Kind, as_reals, kind_of

_BIAS_OF = {"weight": "bias", "kernel": "bias", "_kernel": "bias", "0": "1"}
_NEAR = 0.02
_ROUNDED = 1e-6
_SHIFT = 3
"""A hard sigmoid is relu6(x + 3) / 6."""
_CHUNK = 2**20
_MOST_OFFSETS = 256


def take_biases(search: Search, side: int) -> None:
    """The other side is a graph, whose nodes tell which bias goes with a kernel that is paired."""
    stock, graph = search.stocks[side], search.stocks[1 - side]
    offsets = [
        weight
        for name, weight in stock.weights.items()
        if norm_slot_of(name) == 1 and _is_norm(name) and _is_floats(weight.array)
    ]
    paired = {(match.a, match.b)[:: -1 if side else 1]: match for match in search.matches}
    for (mine, theirs), match in paired.items():
        node, leaf = graph.snapshot.entries[theirs].feeds, leaf_of(mine)
        if not (node and node.op in ("Gemm", "Conv") and node.inputs[1:2] == (theirs,)):
            continue
        other = graph.weights.get("".join(node.inputs[2:3]))
        if not (other and leaf in _BIAS_OF) or match.step("slice", "index", "batch_norm"):
            continue
        kernel, bias = stock.weights[mine], stock.weights.get(mine[: -len(leaf)] + _BIAS_OF[leaf])
        # A bias that folding barely moves, or moves as a whole, has been paired as it is.
        earlier = paired.get((bias.name, other.name)) if bias else None
        is_free = other.name in search.free[1 - side] and (
            not bias or bias.name in search.free[side]
        )
        before = offsets if node.op == "Gemm" else []
        if not (earlier or is_free) or not (best := _best(kernel, bias, other, before, search)):
            continue
        if earlier in search.matches and best is not bias:
            search.matches.remove(earlier)
            search.release(1 - side, [other.name])
        if other.name in search.free[1 - side]:
            search.release(side, [best.name])  # An offset may stand for several layers' biases.
            a, b = (best, other)[:: -1 if side else 1]
            steps = [transform("reshape", shape=a.array.shape)] * (a.array.shape != b.array.shape)
            search.take(a, b, "value", steps)


def _best(
    kernel: Weight, bias: Weight | None, other: Weight, offsets: list[Weight], search: Search
) -> Weight | None:
    size = other.array.size
    if (
        not _is_floats(other.array)
        or kernel.array.size % size
        or (bias and bias.array.size != size)
    ):
        return None
    wanted = as_reals(other.array.values()).reshape(-1)
    found, least = None, _NEAR * np.abs(wanted).sum()
    for option in _options(kernel, bias, size, offsets, search):
        error = np.abs(as_reals(option.array.values()).reshape(-1) - wanted).sum()
        if error <= least:
            found, least = option, error / 2
        if error <= _ROUNDED * np.abs(wanted).sum():
            break
    return found


def _options(
    kernel: Weight, bias: Weight | None, outputs: int, offsets: list[Weight], search: Search
) -> Iterator[Weight]:
    """What the bias is by itself, and with each offset that could come before its layer."""
    if bias and _is_floats(bias.array):
        yield bias
        array, made_by = (
            InMemory(as_reals(bias.array.values()) + _SHIFT),
            (transform("hard_sigmoid"),),
        )
        origin = derived(made_by, bias.origin)
        yield Weight(bias.name, bias.plain_name, array, None, made_by, (), array, origin)
    inputs = kernel.array.size // outputs
    fitting = [each for each in offsets if each.array.size == inputs and each is not bias]
    if not (fitting := fitting[:_MOST_OFFSETS]) or not _is_floats(kernel.array):
        return
    if leaf_of(kernel.name) == "weight":
        matrix: LazyArray = transpose(reshape(kernel.array, (outputs, inputs)), (1, 0))
    else:
        matrix = reshape(kernel.array, (inputs, outputs))
    rows = np.stack([as_reals(each.array.values()).reshape(-1) for each in fitting])
    own = as_reals(bias.array.values()) if bias else np.zeros(outputs)
    sums, sizes = _products(rows, matrix, search)
    for offset, values, terms in zip(fitting, sums, sizes, strict=True):
        named, made_by = bias or offset, (transform("norm_offset"),)
        origin = derived(made_by, named.origin, kernel.origin, offset.origin)
        array = InMemory(own + values.reshape(own.shape))
        magnitudes = InMemory(np.abs(own) + terms.reshape(own.shape))
        parts = (offset.name,) if bias else ()
        yield Weight(named.name, named.plain_name, array, None, made_by, parts, magnitudes, origin)


def _products(rows: Array, matrix: LazyArray, search: Search) -> tuple[Array, Array]:
    """With the sizes of their terms."""
    inputs, outputs = matrix.shape
    sums, sizes = np.zeros((2, len(rows), outputs))
    step = max(_CHUNK // outputs, 1)
    for start in range(0, inputs, step):
        search.job.check()
        part = as_reals(matrix.values((range(inputs)[start : start + step], range(outputs))))
        sums += rows[:, start : start + step] @ part
        sizes += np.abs(rows[:, start : start + step]) @ np.abs(part)
    return sums, sizes


def _is_norm(name: str) -> bool:
    return leaf_of(name) == "beta" or role_of(name) is Role.NORM


def _is_floats(array: LazyArray) -> bool:
    return kind_of(array.dtype) is Kind.FLOAT and array.size > 0
