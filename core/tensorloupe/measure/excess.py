"""Holding each difference against the step between the values that could have been stored."""

import math
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.chunks import Chunk, flattened
from tensorloupe.engine.folds import Fold
from tensorloupe.measure.operands import as_reals
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.lazy import LazyArray


class Allowance(NamedTuple):
    """The error that a way of storing values may make."""

    steps: LazyArray
    """For each value, the distance between the storable values around it."""
    worst: float = 0.501
    """The largest error of one value, in steps. Rounding to nearest gives a half."""
    typical: float = math.inf
    """The largest L2 norm of all errors, as a share of that of all steps."""


class Excess(NamedTuple):
    worst: float = 0.0
    errors: float = 0.0
    steps: float = 0.0
    """This and `errors` are L2 norms."""

    def is_within(self, allowance: Allowance) -> bool:
        in_all = allowance.typical == math.inf or self.errors <= allowance.typical * self.steps
        return self.worst <= allowance.worst and in_all


class ExcessFold(Fold[Excess]):
    """Over the positions that are finite on both sides."""

    def __init__(self, a: LazyArray, b: LazyArray, steps: LazyArray) -> None:
        self.arrays = flattened(a, b, steps)

    def empty(self) -> Excess:
        return Excess()

    def measure(self, chunk: Chunk, /, *values: Array) -> Excess:
        a, b, steps = (as_reals(each.reshape(-1)) for each in values)
        with np.errstate(all="ignore"):
            errors = np.abs(b - a)
            if not (finite := np.isfinite(errors)).all():
                errors, steps = errors[finite], steps[finite]
            worst = np.fmax.reduce(errors / steps, initial=0.0)  # 0 / 0 is no error.
            norms = (math.sqrt(np.einsum("i,i->", each, each)) for each in (errors, steps))
            return Excess(float(worst), *norms)

    def merge(self, first: Excess, second: Excess, /) -> Excess:
        errors, steps = (
            math.hypot(first.errors, second.errors),
            math.hypot(first.steps, second.steps),
        )
        return Excess(max(first.worst, second.worst), errors, steps)
