"""The rows and columns that hold nothing but zeros, found in the pass that gives the statistics.

Each chunk tells how many values it has of each line whose part in it is all zero, and a line is
dead if these add up to its length. A chunk with too few zeros for that costs nothing more.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorloupe.engine.chunks import Chunk
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.measure.statistics.summary import Summary, SummaryFold
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.regions import Region, Shape

MOST_LINES = 1 << 20
_SHORTEST_LINE = 4
# A shorter axis of a kernel counts its positions, which may be zero by design.
_FEWEST_CHANNELS = 8
_LISTED = 8

_Covered: TypeAlias = dict[int, Array]
"""By axis: for each line, how many of its values lie in parts that are all zero."""
Lines: TypeAlias = tuple[Summary, _Covered]


class ZeroLines(NamedTuple):
    axis: int
    total: int
    first: tuple[int, ...]
    """The indices of the first few."""


class LinesFold(Fold[Lines]):
    """A `SummaryFold` that also looks along the outermost and innermost axes."""

    vouches = True

    def __init__(self, array: LazyArray) -> None:
        self._summary = SummaryFold(array)
        self.arrays, self.chunk_values = self._summary.arrays, self._summary.chunk_values
        self._shape = array.shape

    def read(self, array: LazyArray, region: Region, buffer: Array) -> Array:
        return self._summary.read(array, region, buffer)

    def empty(self) -> Lines:
        return Summary(), {}

    def measure(self, chunk: Chunk, /, *values: Array) -> Lines:
        summary = self._summary.measure(chunk, *values)
        zeros = summary.stats.zero_count
        return summary, self._covered(chunk, values[0], zeros) if zeros else {}

    def sweep(self, chunks: Sequence[Chunk], job: Job) -> Callable[[], Lines]:
        if not self.is_fused:
            return super().sweep(chunks, job)
        lines = self.swept(chunks, job)
        return lambda: lines

    @property
    def is_fused(self) -> bool:
        return bool(self._summary.stretches)

    def swept(self, chunks: Sequence[Chunk], job: Job, marks: tuple[Any, ...] = ()) -> Lines:
        """For a fused fold."""
        covered = _Covered()

        def look(chunk: Chunk, values: Array, zeros: int) -> None:
            _add(covered, self._covered(chunk, values, zeros))

        return self._summary.swept(chunks, job, look, marks), covered

    def _covered(self, chunk: Chunk, values: Array, zeros: int) -> _Covered:
        covered: _Covered = {}
        for axis, start, lines in self._pieces(chunk, values):
            if zeros >= lines.shape[1] and (dead := _zero_rows(lines)).size:
                counts = covered.setdefault(axis, np.zeros(self._shape[axis], np.int64))
                counts[start + dead] += lines.shape[1]
        return covered

    def merge(self, first: Lines, second: Lines, /) -> Lines:
        _add(first[1], second[1])
        return self._summary.merge(first[0], second[0]), first[1]

    def _pieces(self, chunk: Chunk, values: Array) -> Iterator[tuple[int, int, Array]]:
        """An axis, the index on it of a matrix's first row, and that matrix of parts of lines."""
        size = self.arrays[0].size
        for axis, is_outer in _axes(self._shape):
            length = self._shape[axis]
            if len(chunk.region) > 1:
                count = len(chunk.region[axis])
                lines = values.reshape(count, -1) if is_outer else values.reshape(-1, count).T
                yield axis, chunk.region[axis].start, lines
                continue
            width = size // length if is_outer else length
            for row, column, block in _blocks(values, chunk.region[0].start, width):
                yield (axis, row, block) if is_outer else (axis, column, block.T)


def zero_lines(shape: Shape, part: Lines) -> tuple[ZeroLines, ...]:
    """From the result of a `LinesFold`."""
    summary, covered = part
    found = []
    for axis, counts in sorted(covered.items()):
        dead = np.flatnonzero(counts == summary.stats.count // shape[axis])
        if dead.size:
            found.append(ZeroLines(axis, dead.size, tuple(dead[:_LISTED].tolist())))
    return tuple(found)


def _add(covered: _Covered, more: _Covered) -> None:
    for axis, counts in more.items():
        covered[axis] = covered[axis] + counts if axis in covered else counts


def _axes(shape: Shape) -> Iterator[tuple[int, bool]]:
    """Each axis to look along, and whether it is the outer one."""
    long = [axis for axis, length in enumerate(shape) if length > 1]
    if len(long) < 2:
        return
    fewest = _SHORTEST_LINE if len(shape) == 2 else _FEWEST_CHANNELS
    if len(long) == 2 and min(shape[axis] for axis in long) < _SHORTEST_LINE:
        return
    for axis in (long[0], long[-1]):
        if fewest <= shape[axis] <= MOST_LINES:
            yield axis, axis == long[0]


def _blocks(flat: Array, start: int, width: int) -> Iterator[tuple[int, int, Array]]:
    """A run of a matrix's values as up to three rectangles, each after its row and column."""
    while flat.size:
        row, column = divmod(start, width)
        rows = 0 if column else flat.size // width
        taken = rows * width or min(width - column, flat.size)
        yield row, column, flat[:taken].reshape(rows or 1, -1)
        flat, start = flat[taken:], start + taken


def _zero_rows(matrix: Array) -> Array:
    """Nearly every row is ruled out by its first few values."""
    rows = np.flatnonzero(matrix[:, 0] == 0)
    start = 1
    while rows.size and start < matrix.shape[1]:
        rows = rows[(matrix[rows, start : 8 * start] == 0).all(axis=1)]
        start *= 8
    return rows
