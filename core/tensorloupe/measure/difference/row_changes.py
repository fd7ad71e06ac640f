"""The difference of two matrices together with how far each row moved, in one pass."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from tensorloupe.anatomy.transforms import Which
from tensorloupe.engine.chunks import Chunk
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.measure.difference.figures import Difference
from tensorloupe.measure.difference.fold import Bounds, DifferenceFold
from tensorloupe.measure.kernels.operands import operand
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array


class RowwiseDifferenceFold(DifferenceFold):
    """For two numeric matrices. `row_distances` reads its result."""

    def __init__(
        self,
        a: LazyArray,
        b: LazyArray,
        bounds: Bounds | None = None,
        clamping: tuple[Which, ...] = (),
    ) -> None:
        super().__init__(a, b, bounds, clamping)
        self.arrays = self.unflattened

    def sweep(self, chunks: Sequence[Chunk], job: Job) -> Callable[[], Difference]:
        (first, columns), width = chunks[0].region, self.arrays[0].shape[1]
        if not self.is_fused or len(columns) < width:  # The kernel counts on whole rows.
            return Fold.sweep(self, chunks, job)
        squares, parts = np.empty(chunks[-1].region[0].stop - first.start), []
        for chunk, part in zip(chunks, self.swept(chunks, job, (width, squares)), strict=True):
            rows = chunk.region[0]
            own = squares[rows.start - first.start :][: len(rows)]
            parts.append(part if part.row_parts else _with_rows(part, chunk, own))
        return lambda: reduce(self.merge, parts)

    def needs_values(self, a: Array, b: Array) -> bool:
        return True

    def measure(self, chunk: Chunk, /, *values: Array) -> Difference:
        a, b = values
        squares = np.empty(len(chunk.region[0]))
        if (result := self.measure_rows(chunk, a, b, squares)) is not None:
            result = self.with_casts(result, a, b)
        else:
            from tensorloupe.measure.kernels.sums import square_row_distances

            result = super().measure(chunk, a, b)
            square_row_distances(operand(a), operand(b), squares)
        return _with_rows(result, chunk, squares)


def _with_rows(result: Difference, chunk: Chunk, squares: Array) -> Difference:
    if not result.changed.total:
        return result
    return result._replace(row_parts=((chunk.region[0].start, squares),))


def row_distances(difference: Difference, rows: int) -> Array:
    """‖b − a‖ for each row."""
    squares = np.zeros(rows)
    with np.errstate(all="ignore"):
        for start, part in difference.row_parts:
            squares[start : start + part.size] += part
    return np.sqrt(squares)
