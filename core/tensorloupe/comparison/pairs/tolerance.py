"""How far two values may lie apart and still pass."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from tensorloupe.measure.difference.fold import Bounds
from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import DType, Kind, kind_of


@dataclass(frozen=True, slots=True)
class Tolerance:
    """A value passes when |a − b| ≤ atol + rtol·|b|, when both are NaN, or the same infinity."""

    atol: float = 0.0
    rtol: float = 0.0
    outliers: float = 0.0
    """The share of a tensor's values, from 0 to 1, that may fail."""

    def __post_init__(self) -> None:
        if not all(isinstance(x, Real) for x in (self.atol, self.rtol, self.outliers)):
            raise Error(f"The figures of {self!r} must be numbers.")
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if not 0 <= value < math.inf:
                raise Error(f"{name} is {value}, but must be finite and not negative.")
        if not 0 <= self.outliers <= 1:
            raise Error(f"The share of outliers is {self.outliers}, but must be from 0 to 1.")


class _Named(NamedTuple):
    usual: Tolerance
    for_16_bit_floats: Tolerance


NAMED = {
    "exact": _Named(Tolerance(), Tolerance()),
    "close": _Named(Tolerance(1e-7, 1e-7), Tolerance(1e-3, 1e-3)),
    "approximate": _Named(Tolerance(1e-4, 5e-4), Tolerance(1e-3, 5e-3)),
}


def resolve(tolerance: Tolerance | str, *dtypes: DType) -> Tolerance:
    """The figures that a tolerance, or the name of one, has for tensors of these types."""
    if isinstance(tolerance, Tolerance):
        return tolerance
    if not isinstance(tolerance, str) or tolerance not in NAMED:
        raise Error(
            f"{tolerance!r} is not a tolerance; give a Tolerance(atol, rtol), "
            f"or one of the names {', '.join(NAMED)}."
        )
    narrow = any(kind_of(dtype) is Kind.FLOAT and dtype.itemsize == 2 for dtype in dtypes)
    return NAMED[tolerance].for_16_bit_floats if narrow else NAMED[tolerance].usual


def bounds_of(tolerance: Tolerance) -> Bounds:
    return Bounds(float(tolerance.atol), float(tolerance.rtol))


def allows(tolerance: Tolerance, failed: int, size: int) -> bool:
    """Whether so many failures among so many values are within the share of outliers."""
    return failed == 0 or failed / size <= tolerance.outliers
