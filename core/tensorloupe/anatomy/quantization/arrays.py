"""The lazy arrays that decoding is made of: above all, scales spread over their codes."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.derived import Derived
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import Array, DType, convert, is_numeric
from tensorloupe.tensor.regions import Region, Shape, extent
from tensorloupe.tensor.snapshot import Snapshot

FLOAT32 = np.dtype(np.float32)
# A read that is mostly gaps is split once it passes this many values.
_SPAN_VALUES = 2**20
_MOST_NUMBERS = 32


class Misfit(Exception):
    """The tensors of a group are not of the shapes or types that their scheme has."""


def require(condition: object) -> None:
    if not condition:
        raise Misfit


class Computed(LazyArray):
    """What `function` gives for a region. It has the backing of `source`."""

    __slots__ = ("_function", "_source")

    def __init__(
        self, function: Callable[[Region], Array], dtype: DType, shape: Shape, source: LazyArray
    ) -> None:
        super().__init__(dtype, shape)
        self._function = function
        self._source = source

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        return self._function(region)

    @property
    def backing(self) -> Backing:
        return self._source.backing._replace(resident=False)


class Spread(LazyArray):
    """Made by `spread`."""

    __slots__ = ("block", "source")

    def __init__(self, source: LazyArray, shape: Shape, block: Shape) -> None:
        super().__init__(source.dtype, shape)
        self.source, self.block = source, block

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        picks = [
            range(1) if count == 1 else span if size == 1 else positions(span) // size
            for span, size, count in zip(region, self.block, self.source.shape, strict=True)
        ]
        return np.broadcast_to(gather(self.source, picks), extent(region))

    @property
    def backing(self) -> Backing:
        return self.source.backing._replace(resident=False)


class ByIndex(LazyArray):
    """Scales for each index along the last axis, whose group the tensor `groups` tells.

    `label` is what an error calls that tensor.
    """

    __slots__ = ("groups", "label", "source")

    def __init__(self, source: LazyArray, groups: LazyArray, label: str) -> None:
        require(len(groups.shape) == 1 and groups.dtype.kind in "iu")
        super().__init__(source.dtype, (*source.shape[:-1], groups.size))
        self.source, self.groups, self.label = source, groups, label

    def picks(self, span: range) -> Array:
        picks = self.groups.values((span,)).astype(np.int64)
        if picks.min() < 0 or picks.max() >= self.source.shape[-1]:
            raise Error(f"{self.label} names a group that has no scale.")
        return picks

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        return gather(self.source, [*region[:-1], self.picks(region[-1])])

    @property
    def backing(self) -> Backing:
        return self.source.backing._replace(resident=False)


class _Floats(Derived):
    __slots__ = ("bits",)
    bits: float

    def _applied(self, parts: list[Array]) -> Array:
        with np.errstate(all="ignore"):
            return self._function(*(convert(part, FLOAT32) for part in parts))

    @property
    def backing(self) -> Backing:
        return super().backing._replace(bits=self.bits)


def floats(
    function: Callable[..., Array], *inputs: LazyArray, type_name: str = "", bits: float = 0
) -> LazyArray:
    """`function` of the inputs as float32. The stored type is the first one's unless given."""
    require(all(is_numeric(each.dtype) and each.dtype.kind != "c" for each in inputs))
    array = _Floats(function, FLOAT32, *inputs, type_name=type_name or None)
    array.bits = bits or inputs[0].backing.bits
    return array


def held(snapshot: Snapshot, name: str, rank: int | None = None) -> LazyArray:
    """A tensor that the scheme cannot do without."""
    require(name in snapshot.entries)
    array = snapshot.entries[name].array
    require(array.size and rank in (None, len(array.shape)))
    return array


def present(snapshot: Snapshot, stem: str, *endings: str) -> tuple[str, ...]:
    return tuple(stem + ending for ending in endings if stem + ending in snapshot.entries)


def positions(span: range) -> Array:
    return np.arange(span.start, span.stop, span.step)


def gather(array: LazyArray, picks: Sequence[range | Array]) -> Array:
    """The values at every combination of the indices picked from each axis."""
    box = tuple(p if isinstance(p, range) else range(p.min(), p.max() + 1) for p in picks)
    if prod(extent(box)) > max(_SPAN_VALUES, 4 * prod(map(len, picks))):
        axis = max(range(len(box)), key=lambda axis: len(box[axis]) / len(picks[axis]))
        halves = np.array_split(np.asarray(picks[axis]), 2)
        parts = [gather(array, [*picks[:axis], half, *picks[axis + 1 :]]) for half in halves]
        return np.concatenate(parts, axis)
    values = array.values(box)
    for axis, pick in reversed(list(enumerate(picks))):
        if not isinstance(pick, range):
            values = values.take(pick - box[axis].start, axis)
    return values


def spread(scales: LazyArray, shape: Shape, block: Shape | None = None) -> LazyArray:
    """Each of `scales` repeated over its block of `shape`. The last blocks may be cut short.

    Without `block`, there is one scale, or an axis of scales for each axis of `shape`.
    """
    require(scales.size and prod(shape))
    if scales.size == 1:
        scales = reshape(scales, (1,) * len(shape))
    require(len(scales.shape) == len(shape))
    sizes = block or tuple(map(block_length, shape, scales.shape))
    require(tuple(-(-n // size) for n, size in zip(shape, sizes, strict=True)) == scales.shape)
    return Spread(scales, shape, sizes)


def spread_in_any(scales: LazyArray, shape: Shape, blocks: Sequence[Shape]) -> LazyArray:
    """In the first of `blocks` that fits. The last blocks may be cut short, so the shapes alone
    do not settle their size."""
    for last in blocks if len(shape) >= 2 else ():
        block = (1,) * (len(shape) - 2) + last
        if tuple(-(-length // n) for length, n in zip(shape, block, strict=True)) == scales.shape:
            return spread(scales, shape, block)
    return spread(scales, shape)


def each_scale(function: Callable[[Array], Array], scales: LazyArray) -> LazyArray:
    """As `floats`, but applied before the scales are spread, when they are few."""
    if isinstance(scales, Spread):
        return Spread(floats(function, scales.source), scales.shape, scales.block)
    if isinstance(scales, ByIndex):
        return ByIndex(floats(function, scales.source), scales.groups, scales.label)
    return floats(function, scales)


def whole_numbers(array: LazyArray) -> tuple[int, ...]:
    """Reads the few positive numbers in which a scheme keeps a shape or a word."""
    require(array.dtype.kind in "iu" and array.size <= _MOST_NUMBERS)
    numbers = tuple(array.values().reshape(-1).tolist())
    require(min(numbers) > 0)
    return numbers


def block_length(length: int, count: int) -> int:
    """Of `count` blocks that cover `length`. Where the last is cut short, it is a power of two."""
    require(length and count)
    return length // count if length % count == 0 else 1 << (length // count).bit_length()


def along(vector: LazyArray, axis: int, rank: int) -> LazyArray:
    return reshape(vector, [vector.size if each == axis else 1 for each in range(rank)])
