"""Axes whose positions have names."""

from dataclasses import dataclass

from tensorloupe.tensor.lazy import LazyArray


@dataclass(frozen=True, eq=False)
class AxisLabels:
    names: tuple[str, ...]
    values: LazyArray
    """Integers: a row for each position along the axis, and a column for each name."""
