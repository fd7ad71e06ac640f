"""Holding each difference against the step between the values that could have been stored."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.weight import Allowance
from tensorloupe.engine.chunks import Chunk, flattened
from tensorloupe.engine.folds import Fold
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, as_reals


class Excess(NamedTuple):
    worst: float = 0.0
    """The largest error, as a share of what the allowances together let that value have."""
    errors: float = 0.0
    """Their L2 norm."""
    steps: tuple[float, ...] = ()
    """The L2 norm of each allowance's steps."""


class ExcessFold(Fold[Excess]):
    """Over the positions that are finite on both sides."""

    def __init__(self, a: LazyArray, b: LazyArray, allowances: Sequence[Allowance]) -> None:
        self.arrays = flattened(a, b, *(each.steps for each in allowances))
        self._worsts = tuple(each.worst for each in allowances)

    def empty(self) -> Excess:
        return Excess(steps=(0.0,) * len(self._worsts))

    def measure(self, chunk: Chunk, /, *values: Array) -> Excess:
        a, b, *steps = (as_reals(each.reshape(-1)) for each in values)
        with np.errstate(all="ignore"):
            errors = np.abs(b - a)
            if not (finite := np.isfinite(errors)).all():
                errors, steps = errors[finite], [each[finite] for each in steps]
            first, *shares = self._worsts
            room = steps[0]  # In units of the first allowance, which spares one pass.
            for share, more in zip(shares, steps[1:], strict=True):
                room = np.abs(room) + share / first * np.abs(more)
            worst = np.fmax.reduce(errors / room, initial=0.0)  # 0 / 0 is no error.
            return Excess(float(worst) / first, _norm(errors), tuple(map(_norm, steps)))

    def merge(self, first: Excess, second: Excess, /) -> Excess:
        steps = tuple(map(math.hypot, first.steps, second.steps))
        errors = math.hypot(first.errors, second.errors)
        return Excess(max(first.worst, second.worst), errors, steps)


def _norm(values: Array) -> float:
    return math.sqrt(np.einsum("i,i->", values, values))
