"""One name's statistics over steps, as packed rows in a ring."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.tensor.dtypes import Array, DType

_COUNTS = ("count", "nan_count", "inf_count", "zero_count", "finite_count")
_FIGURES = ("min", "max", "mean", "std", "l1_norm", "l2_norm")

ROW: DType = np.dtype(
    [(name, "<i8") for name in ("sequence", "series", "step", *_COUNTS, "sampled")]
    + [(name, "<f8") for name in ("time", *_FIGURES, "rel_change")]
)
"""`sequence` numbers all the rows of a store from 1, and `series` is a place in a list of names.

`sampled` is how many values the figures rest on, or 0 for all. A sample's counts and norms are
scaled to the whole. `rel_change` is ‖Δw‖ / ‖w‖ over one step. An undefined figure is NaN.
"""
_WIDTH = ROW.itemsize


@dataclass(frozen=True, slots=True)
class SeriesPoint:
    step: int
    time: float
    stats: TensorStats


class Series:
    """The store's lock guards it."""

    __slots__ = ("_oldest", "_ring", "calls", "raised")

    def __init__(self) -> None:
        self._ring = bytearray()
        self._oldest = 0
        self.calls = 0
        """How often the name was offered, recorded or not. It is the next step's number."""
        self.raised: dict[str, frozenset[object]] = {}
        """For each source of alerts, what it found last time."""

    def __len__(self) -> int:
        return len(self._ring) // _WIDTH

    @property
    def nbytes(self) -> int:
        return len(self._ring)

    def append(self, row: bytes, limit: int) -> bool:
        """Whether the oldest row had to go."""
        ring, at = self._ring, self._oldest
        if len(ring) < limit * _WIDTH:
            ring += row
            return False
        ring[at : at + _WIDTH] = row
        self._oldest = (at + _WIDTH) % len(ring)
        return True

    def empty(self) -> None:
        self._ring, self._oldest = bytearray(), 0

    def rows(self) -> Array:
        """A copy, oldest first."""
        return np.frombuffer(self._ring[self._oldest :] + self._ring[: self._oldest], ROW)


def blank_rows(count: int, step: int) -> Array:
    rows = np.zeros(count, ROW)
    rows["step"] = step
    for figure in (*_FIGURES, "rel_change"):
        rows[figure] = math.nan
    return rows


def joined(parts: Iterable[Array]) -> Array:
    """As bytes, since numpy would copy them field by field."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(ROW)


def as_row(stats: TensorStats, step: int, change: float | None = None) -> Array:
    """An array of one row, which the store has yet to number and date."""
    counts = (getattr(stats, name) for name in _COUNTS)
    figures = (*(getattr(stats, name) for name in _FIGURES), change)
    return np.array(
        [(0, 0, step, *counts, 0, 0.0, *(math.nan if f is None else f for f in figures))], ROW
    )


def as_points(rows: Array) -> list[SeriesPoint]:
    points = []
    for _, _, step, count, nans, infs, zeros, finite, _, time, *figures, _ in rows.tolist():
        low, high, mean, std, l1, l2 = (None if math.isnan(f) else f for f in figures)
        stats = TensorStats(
            count, nans, infs, zeros, finite, low, high, mean, std, l1, l2, mean or 0
        )
        points.append(SeriesPoint(step, time, stats))
    return points
