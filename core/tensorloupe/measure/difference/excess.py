"""Holding each difference against the step between the values that could have been stored."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.weight import Allowance
from tensorloupe.engine.chunks import Chunk
from tensorloupe.measure.kernels.fused import FusedFold
from tensorloupe.measure.kernels.operands import NARROW_OPERANDS, exact_operand
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, as_reals

# A mean square of steps outside these may have been lost to float32's range.
_SAFE_SQUARES = 1e-30, 1e30


class Excess(NamedTuple):
    worst: float = 0.0
    """The largest error, as a share of what the allowances together let that value have."""
    steps: tuple[float, ...] = ()
    """The L2 norm of each allowance's steps."""


class ExcessFold(FusedFold[Excess]):
    """Over the positions that are finite on both sides."""

    def __init__(
        self, a: LazyArray, b: LazyArray, allowances: Sequence[Allowance], *, finite: bool = False
    ) -> None:
        """`finite` if a difference has told that both sides are."""
        super().__init__(a, b, *(each.steps for each in allowances))
        self.worsts, self._finite = tuple(each.worst for each in allowances), finite

    def empty(self) -> Excess:
        return Excess(steps=(0.0,) * len(self.worsts))

    def measure_fast(self, chunk: Chunk, /, *values: Array) -> Excess | None:
        return self.of_finite(*values) if self._finite else None

    def of_finite(self, *values: Array) -> Excess | None:
        """For sides that are known to be finite. None where float32 would not do."""
        from tensorloupe.measure.kernels.loops import excess, excess_of_two

        if not all(each.dtype in NARROW_OPERANDS for each in values):
            return None
        a, b, *steps = (x for each in values if (x := exact_operand(each)) is not None)
        if len(steps) == 1:
            worst, *squares = excess(a, b, steps[0])
            worst /= self.worsts[0]
        elif len(steps) == 2:
            worst, *squares = excess_of_two(a, b, steps[0], steps[1], *map(float, self.worsts))
        else:
            squares = [excess(a, b, each)[1] for each in steps]
            shares = zip(self.worsts, values[2:], strict=True)
            with np.errstate(all="ignore"):
                room = reduce(np.add, (abs(x.reshape(-1)) * np.float32(n) for n, x in shares))
            room.setflags(write=False)
            worst = excess(a, b, room)[0]
        is_safe = all(is_in_range(each, a.size) for each in squares)
        return Excess(worst, tuple(map(math.sqrt, squares))) if is_safe else None

    def measure_carefully(self, chunk: Chunk, /, *values: Array) -> Excess:
        a, b, *steps = map(as_reals, values)
        with np.errstate(all="ignore"):
            errors = np.abs(b - a)
            if not (finite := np.isfinite(errors)).all():
                errors, steps = errors[finite], [each[finite] for each in steps]
            room = sum(n * np.abs(each) for n, each in zip(self.worsts, steps, strict=True))
            worst = np.fmax.reduce(errors / room, initial=0.0)  # 0 / 0 is no error.
            return Excess(float(worst), tuple(map(_norm, steps)))

    def merge(self, first: Excess, second: Excess, /) -> Excess:
        steps = tuple(map(math.hypot, first.steps, second.steps))
        return Excess(max(first.worst, second.worst), steps)


def is_in_range(squares: float, count: int) -> bool:
    return _SAFE_SQUARES[0] < squares / count < _SAFE_SQUARES[1]


def _norm(values: Array) -> float:
    return math.sqrt(np.einsum("i,i->", values, values))
