"""What an Inspector hands out. All of it is frozen, and every member is a promise."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args
from uuid import UUID

from tensorloupe.measure.statistics.inspection import TensorInspection
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.tensor.dtypes import Number
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.regions import Shape

EventKind: TypeAlias = Literal["created", "modified", "accessed", "destroyed"]
EVENT_KINDS: tuple[EventKind, ...] = get_args(EventKind)


@dataclass(frozen=True, slots=True)
class TensorInfo:
    id: UUID
    name: str
    layer: str | int | None
    operation: str | None
    step: int
    time: float
    dtype: str
    shape: Shape
    device: str
    stats: TensorStats
    inspection: TensorInspection
    findings: tuple[Finding, ...]
    """About its values and its latest gradients."""
    gradient_stats: TensorStats | None = None


@dataclass(frozen=True, slots=True)
class Event:
    kind: EventKind
    time: float


@dataclass(frozen=True, slots=True)
class Lifecycle:
    events: tuple[Event, ...]
    access_count: int


@dataclass(frozen=True, slots=True)
class Dependency:
    """`target` was made from `source`."""

    source: UUID
    target: UUID
    operation: str
    weight: float
    time: float


@dataclass(frozen=True, slots=True)
class TensorComparison:
    """Figures cover the positions that are finite on both sides, and are None if undefined."""

    a: UUID
    b: UUID
    names: tuple[str, str]
    shape_match: bool
    dtype_match: bool
    sampled: bool = False
    """Whether the figures rest on the samples, because a whole copy was not kept."""
    compared_count: int = 0
    mse: float | None = None
    mae: float | None = None
    max_abs: Number | None = None
    cosine: float | None = None
    correlation: float | None = None
