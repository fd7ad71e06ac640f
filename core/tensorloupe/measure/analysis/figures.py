"""What an analysis holds. docs/reference/analysis.md defines each figure.

A part's `estimated` names its figures that are not exact. An undefined figure is None.
"""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from tensorloupe.measure.magnitudes import defined
from tensorloupe.tensor.dtypes import Number
from tensorloupe.tensor.regions import Index, Shape


@dataclass(frozen=True, slots=True)
class Outlier:
    index: Index
    value: Number


@dataclass(frozen=True, slots=True)
class OutlierLine:
    index: int
    ratio: float
    """Its L2 norm over that of the median row, or column."""


@dataclass(frozen=True, slots=True)
class OutlierLines:
    count: int
    largest: tuple[OutlierLine, ...]


@dataclass(frozen=True, slots=True)
class Distribution:
    median: float
    percentiles: dict[float, float]
    skewness: float | None
    excess_kurtosis: float | None
    outlier_count: int
    outliers: tuple[Outlier, ...]
    """The furthest from the median, furthest first."""
    outlier_rows: OutlierLines | None
    outlier_columns: OutlierLines | None
    estimated: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Spectrum:
    matrix_shape: tuple[int, int]
    singular_values: tuple[float, ...]
    """Descending. Only the largest, if they are estimated."""
    spectral_norm: float
    condition_number: float | None
    rank: int | None
    effective_rank: float | None
    stable_rank: float | None
    estimated: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Information:
    entropy: float
    perplexity: float
    distinct_count: int
    distinct_share: float
    narrowest_type: str | None
    bits_used: float | None
    estimated: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class CastLoss:
    """How many finite values a cast would lose."""

    overflow_count: int
    flushed_count: int


@dataclass(frozen=True, slots=True)
class Stability:
    casts: dict[str, CastLoss]
    estimated: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class GradientStability:
    status: Literal["stable", "vanishing", "exploding", "not_finite"]
    nan_count: int
    inf_count: int
    l2_norm: float | None
    relative_norm: float | None
    """Over the L2 norm of the values."""
    casts: dict[str, CastLoss]
    estimated: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Analysis:
    """Its parts cover the finite values, and are None when there are none."""

    dtype: str
    shape: Shape
    nan_count: int = 0
    inf_count: int = 0
    distribution: Distribution | None = None
    spectrum: Spectrum | None = None
    """Also None unless the tensor is a matrix, and all of it is finite."""
    information: Information | None = None
    stability: Stability | None = None
    gradient_stability: GradientStability | None = None

    def to_dict(self) -> dict[str, Any]:
        """As strict JSON."""
        return dict(_plain(asdict(self)))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return defined(value) if isinstance(value, float) else value
