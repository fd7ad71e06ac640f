"""A bounded look at one tensor: its layout, its first values, and figures from a sample."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from tensorloupe.measure.magnitudes import defined
from tensorloupe.measure.samples import SAMPLE_LIMIT, sample
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.measure.statistics.summary import summarize_carefully
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import DType, Number, Value, is_numeric, to_python
from tensorloupe.tensor.json_values import decode_value, encode_value
from tensorloupe.tensor.regions import Shape

Status = Literal["ok", "no_finite_values", "inexact_integers", "overflow", "not_numeric"]

_EXACT_INTEGERS = 2**53


@dataclass(frozen=True, slots=True)
class SampleStatistics:
    """Figures of the sampled values. Unless `status` is "ok", it says why some are None."""

    status: Status
    nan_count: int
    inf_count: int
    zero_count: int
    mean: float | None
    std: float | None
    l2_norm: float | None


@dataclass(frozen=True, slots=True, eq=False)
class TensorInspection:
    dtype: str
    shape: Shape
    strides: Shape
    logical_elements: int
    logical_bytes: int
    retained_bytes: int
    """Of the whole storage that the tensor keeps alive."""
    sampled_values: int
    extrema_complete: bool
    """Whether the sample is the whole tensor, so that every figure is exact."""
    preview: tuple[Value, ...]
    minimum: Number | None
    maximum: Number | None
    statistics: SampleStatistics

    def to_dict(self) -> dict[str, Any]:
        """As strict JSON."""
        return {
            **{field.name: getattr(self, field.name) for field in fields(self)},
            "shape": list(self.shape),
            "strides": list(self.strides),
            "preview": [encode_value(value) for value in self.preview],
            "statistics": asdict(self.statistics),
        }

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "TensorInspection":
        try:
            parts = {field.name: data[field.name] for field in fields(TensorInspection)}
            figures = {f.name: parts["statistics"][f.name] for f in fields(SampleStatistics)}
            parts["shape"], parts["strides"] = tuple(parts["shape"]), tuple(parts["strides"])
            parts["preview"] = tuple(map(decode_value, parts["preview"]))
        except (KeyError, TypeError, ValueError) as error:
            raise Error(f"This is not a tensor inspection: {error!r}.") from None
        return TensorInspection(**{**parts, "statistics": SampleStatistics(**figures)})

    def __eq__(self, other: object) -> bool:
        """Through the JSON form, in which NaN equals NaN."""
        if not isinstance(other, TensorInspection):
            return NotImplemented
        return self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.dtype, self.shape, self.statistics))


def inspect(array: LazyArray, sample_limit: int = SAMPLE_LIMIT) -> TensorInspection:
    if sample_limit < 0:
        raise Error(f"The sample limit is {sample_limit}, but cannot be negative.")
    preview, values = sample(array, sample_limit)
    stats = summarize_carefully(values).stats
    low, high = map(defined, (stats.min, stats.max))
    return TensorInspection(
        dtype=array.type_name,
        shape=array.shape,
        strides=array.strides,
        logical_elements=array.size,
        logical_bytes=array.nbytes,
        retained_bytes=array.backing.nbytes,
        sampled_values=values.size,
        extrema_complete=values.size == array.size,
        preview=tuple(to_python(preview)),
        minimum=low,
        maximum=high,
        statistics=_statistics(stats, array.dtype),
    )


def _statistics(stats: TensorStats, dtype: DType) -> SampleStatistics:
    mean, std, l2_norm = map(defined, (stats.mean, stats.std, stats.l2_norm))
    status: Status = "ok"
    if not is_numeric(dtype):
        status = "not_numeric"
    elif not stats.finite_count:
        status = "no_finite_values"
    elif isinstance(stats.max_abs, int) and stats.max_abs > _EXACT_INTEGERS:
        status, mean, std, l2_norm = "inexact_integers", None, None, None
    elif None in (mean, std, l2_norm):
        status = "overflow"
    counts = stats.nan_count, stats.inf_count, stats.zero_count
    return SampleStatistics(status, *counts, mean, std, l2_norm)
