"""The difference of two matrices together with how far each row moved, in one pass."""

import numpy as np

from tensorloupe.anatomy.transforms import Which
from tensorloupe.engine.chunks import Chunk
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
        self.arrays, self.stretches = self.unflattened, ()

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
