"""The colour scale of a map of figures: robust, and logarithmic over a wide range."""

from typing import NamedTuple, Self

import numpy as np

from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array

LOGARITHMIC_FROM = 30
"""The ratio of the ends, beyond which a linear scale would give most figures its first colour."""
_TAIL = 0.02
"""The share left out at either end, so that a few outliers do not leave the rest one colour."""


class Measure(NamedTuple):
    """A figure by which a map can be coloured."""

    title: str
    figure: str
    signed: bool = False
    is_share: bool = False


RELATIVE_CHANGE = Measure("rel. L2", "rel_l2", is_share=True)


def written(value: float, measure: Measure) -> str:
    """For a map's cell."""
    if np.isnan(value):
        return ""
    if measure.is_share:
        return text.percent(value)
    return text.number(int(value) if value.is_integer() and abs(value) < 1e9 else value)


class FigureScale(NamedTuple):
    measure: Measure
    low: float = 0.0
    high: float = 0.0
    """0 if there is nothing to scale."""
    saturates: bool = False
    is_given: bool = False
    """Whether the user chose its ends. It is then linear between them."""

    @classmethod
    def between(cls, ends: tuple[float, float], measure: Measure) -> Self:
        return cls(measure, *ends, is_given=True)

    @classmethod
    def fitting(cls, basis: Array, measure: Measure, reach: float = np.inf) -> Self:
        """It ends no higher than `reach` times the median."""
        sizes = np.abs(basis[np.isfinite(basis) & (basis != 0)])
        if not sizes.size:
            return cls(measure)
        low = float(np.quantile(sizes, _TAIL, method="lower"))
        high = float(np.quantile(sizes, 1 - _TAIL, method="higher"))
        high = min(high, reach * float(np.quantile(sizes, 0.5, method="lower")))
        return cls(measure, low, high, bool(sizes.max() > high))

    @property
    def _is_logarithmic(self) -> bool:
        return self.high >= LOGARITHMIC_FROM * self.low

    def shares(self, values: Array) -> Array:
        """Each value's place on the scale, which runs from 0 to 1."""
        with np.errstate(all="ignore"):
            if self.is_given:
                return (values - self.low) / (self.high - self.low)
            if not self.high:
                return np.asarray(values * 0 + 0.5 * self.measure.signed)
            if self.measure.signed:
                return values / self.high / 2 + 0.5
            if not self._is_logarithmic:
                return values / self.high
            low, high = np.log(self.low), np.log(self.high)
            return np.asarray((np.log(values) - low) / (high - low))

    @property
    def ends(self) -> tuple[str, str]:
        """What a legend says at either end; nothing if there is nothing to scale."""
        write = text.percent if self.measure.is_share else text.number
        if self.is_given:
            return write(self.low), write(self.high)
        if not self.high:
            return "", ""
        if self.measure.signed:
            return write(-self.high), write(self.high)
        bottom = f"log scale  {write(self.low)}" if self._is_logarithmic else write(0.0)
        return bottom, "≥ " * self.saturates + write(self.high)
