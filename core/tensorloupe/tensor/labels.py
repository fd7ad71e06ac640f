"""Axes whose positions have names."""

from collections.abc import Iterable
from dataclasses import dataclass

from tensorloupe.tensor.arrays.lazy import LazyArray


@dataclass(frozen=True, eq=False)
class AxisLabels:
    names: tuple[str, ...]
    values: LazyArray
    """Integers: a row for each position along the axis, and a column for each name."""
    parent: "AxisLabels | None" = None
    """For a gradient's samples, those of its block, whose positions the first column holds."""

    @property
    def length(self) -> int:
        return self.values.shape[0]


def spelled(names: Iterable[str], values: Iterable[int], separator: str = ",") -> str:
    """One label, as in `system=0,atom=3`."""
    return separator.join(f"{name}={value}" for name, value in zip(names, values, strict=True))
