"""Several tensors of one storage as one fold, or several pairs that lie alike in two."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorloupe.engine.chunks import Chunk
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.measure.kernels.fused import chunk_values_of
from tensorloupe.measure.kernels.stretches import FIGURES, Stretch, Sweep
from tensorloupe.storage.base import BytesStorage, Storage
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.strided import stored
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.encodings import Encoding
from tensorloupe.tensor.regions import Region

_POSITIONS = {1: [3, 5], 2: [2, 4]}
"""The columns of the kernel's table that hold one, by the number of sides."""


class Side(NamedTuple):
    storage: Storage
    encoding: Encoding
    shift: int
    """How much later its tensors begin than the first side's, in bytes."""


class _Gathered(LazyArray):
    """Parts of a flat array, end to end."""

    __slots__ = ("_sizes", "_span", "_starts")

    def __init__(self, span: LazyArray, starts: Array, sizes: Array) -> None:
        super().__init__(span.dtype, (int(sizes.sum()),))
        self._span, self._starts, self._sizes = span, starts, sizes

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        parts = map(self._span.run, self._starts.tolist(), (self._starts + self._sizes).tolist())
        return np.concatenate(list(parts))[region[0]]

    def made_of(self, region: Region) -> Iterable[tuple[LazyArray, Region]]:
        return [(self._span, (range(self._span.size),))]


class BatchFold(Fold[Array]):
    """Gives a row of the kernel's figures for each chunk of each tensor. Positions count from the
    start of the tensor. A chunk that is not finite is left to its tensor's own fold."""

    vouches = True

    def __init__(self, sides: Sequence[Side], offsets: list[int], sizes: list[int]) -> None:
        lowest, encoding = min(offsets), sides[0].encoding
        self._room = room = chunk_values_of(encoding.dtype)
        self.totals = np.array(sizes)
        counts = -(-self.totals // room)
        self.firsts = counts.cumsum() - counts
        """The row of each tensor's first chunk."""
        self._places = room * (np.arange(counts.sum()) - self.firsts.repeat(counts))
        self.sizes = np.minimum(self.totals.repeat(counts) - self._places, room)
        """Of the chunks."""
        starts = (np.array(offsets) - lowest) // encoding.block_bytes
        self._starts = starts.repeat(counts) + self._places
        self._stretches = [Stretch(s.storage, lowest + s.shift, encoding.dtype) for s in sides]
        shape = (int((starts + self.totals).max()),)
        spans = (stored(s.storage, lowest + s.shift, s.encoding, shape) for s in sides)
        self.arrays = tuple(_Gathered(span, starts, self.totals) for span in spans)
        self.chunk_values = self.arrays[0].size

    def empty(self) -> Array:
        return np.zeros((len(self.sizes), FIGURES))

    def accepts(self, part: Any) -> bool:
        return isinstance(part, np.ndarray) and part.shape == self.empty().shape

    def sweep(self, chunks: Sequence[Chunk], job: Job) -> Callable[[], Array]:
        table = self._table(self._stretches, self._starts, job)
        return lambda: table

    def measure(self, chunk: Chunk, /, *values: Array) -> Array:
        held = [Stretch(BytesStorage("", v.view(np.uint8).data), 0, v.dtype) for v in values]
        return self._table(held, self.sizes.cumsum() - self.sizes, Job())

    def merge(self, first: Array, second: Array, /) -> Array:
        return second

    def _table(self, stretches: Sequence[Stretch], starts: Array, job: Job) -> Array:
        order, table = starts.argsort(kind="stable"), self.empty()
        sweep = Sweep(stretches, starts[order], self.sizes[order], self._room)
        deque(sweep.stops(job), 0)
        table[order] = sweep.table
        table[:, _POSITIONS[len(stretches)]] += self._places[:, None]
        return table
