"""The statistics of a tensor, and how two of them merge."""

import math
from dataclasses import dataclass, field

from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Number

VANISHING_STD = 1e-6
EXTREME_MAGNITUDE = 1e6
EXTREME_STD = 1e4


@dataclass(frozen=True, slots=True)
class TensorStats:
    """Exact figures from one pass over the values. Complex values count by their magnitude.

    The figures from `min` on cover the finite values, and are None when there are none.
    """

    count: int = 0
    nan_count: int = 0
    inf_count: int = 0
    zero_count: int = 0
    finite_count: int = 0
    min: Number | None = None
    max: Number | None = None
    mean: float | None = None
    std: float | None = None
    """The population's."""
    l1_norm: float | None = None
    l2_norm: float | None = None
    # The mean, as one of the values and the distance from it. Merging needs more of its digits
    # than one float has when the values lie close together and far from zero.
    _origin: Number | None = field(default=None, repr=False, compare=False)
    _offset: float = field(default=0.0, repr=False, compare=False)

    @staticmethod
    def of(values: object) -> "TensorStats":
        """The statistics of a `Tensor`, a numpy array, a torch tensor or a DLPack producer."""
        from tensorloupe.measure.statistics.summary import summarize
        from tensorloupe.tensor.arrays.foreign import as_array

        array = as_array(values)
        try:
            return summarize(array).stats
        except ImportError:  # An Inspector takes these in environments that have no numba.
            from tensorloupe.measure.plain import summarize_plainly

            return summarize_plainly(array).stats

    def merge(self, other: "TensorStats") -> "TensorStats":
        """The statistics of both sets of values together."""
        n, m = self.finite_count, other.finite_count
        counts = (
            self.count + other.count,
            self.nan_count + other.nan_count,
            self.inf_count + other.inf_count,
            self.zero_count + other.zero_count,
            n + m,
        )
        if self.min is None or self.max is None or other.min is None or other.max is None:
            s = self if n else other
            figures = (s.min, s.max, s.mean, s.std, s.l1_norm, s.l2_norm)
            return TensorStats(*counts, *figures, s._origin, s._offset)

        # Chan's formula, on standard deviations, whose squares might overflow.
        mine, theirs = n / (n + m), m / (n + m)
        origin = min(self._anchor, other._anchor, key=abs)  # An outlier would cost the mean digits.
        start, end = ((side._anchor - origin) + side._offset for side in (self, other))
        delta = end - start
        offset = start + delta * theirs
        between = delta * math.sqrt(mine * theirs)
        if not math.isfinite(offset):  # The values span more than a float64 does.
            first, second = self.mean or 0.0, other.mean or 0.0
            origin, offset = first * mine + second * theirs, 0.0
            between = 2 * ((second / 2 - first / 2) * math.sqrt(mine * theirs))
        within = (self.std or 0.0) * math.sqrt(mine), (other.std or 0.0) * math.sqrt(theirs)
        return TensorStats(
            *counts,
            min(self.min, other.min),
            max(self.max, other.max),
            origin + offset,
            math.hypot(*within, between),
            (self.l1_norm or 0.0) + (other.l1_norm or 0.0),
            math.hypot(self.l2_norm or 0.0, other.l2_norm or 0.0),
            origin,
            offset,
        )

    @property
    def _anchor(self) -> Number:
        """What `_offset` counts from, also in statistics that a user has put together."""
        return (self.mean or 0.0) if self._origin is None else self._origin

    @property
    def sample_std(self) -> float | None:
        n = self.finite_count
        return None if self.std is None or n < 2 else self.std * math.sqrt(n / (n - 1))

    @property
    def max_abs(self) -> Number | None:
        return None if self.min is None or self.max is None else max(abs(self.min), abs(self.max))

    @property
    def sparsity(self) -> float | None:
        """The share of the values that are zero."""
        numbers = self.finite_count + self.nan_count + self.inf_count
        return self.zero_count / numbers if numbers else None

    def is_vanishing(self) -> bool:
        return self.std is not None and self.std < VANISHING_STD

    def has_anomaly(self, warmed_up: bool = False) -> bool:
        return self.anomaly_description(warmed_up) is not None

    def anomaly_description(self, warmed_up: bool = False) -> str | None:
        """What is anomalous, or None. A vanishing spread counts only once `warmed_up`."""
        seen = []
        if self.nan_count:
            seen.append(text.counted(self.nan_count, "NaN value"))
        if self.inf_count:
            seen.append(text.counted(self.inf_count, "Inf value"))
        if (self.max_abs or 0) > EXTREME_MAGNITUDE:
            seen.append(f"an extreme magnitude of {text.number(self.max_abs)}")
        if (self.std or 0) > EXTREME_STD:
            seen.append(f"an extreme standard deviation of {text.number(self.std)}")
        if warmed_up and self.is_vanishing():
            seen.append(f"a vanishing standard deviation of {text.number(self.std)}")
        return "; ".join(seen) or None
