"""Figures of each line along one axis, of a tensor or of a pair, and of groups of such lines.

They cover the finite values. Norms are kept in place of sums of squares, so none overflows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.chunks import CHUNK_VALUES, Chunk
from tensorloupe.engine.folds import Fold
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, as_reals


class LineFigures(NamedTuple):
    """Each has a figure for every line. In a pair, the first five are of B − A."""

    finite: Array
    mean: Array
    spread: Array
    """The norm of the distances from the mean."""
    norm: Array
    peak: Array
    odd: Array
    """How many values are not finite."""
    changed: Array
    norm_a: Array
    norm_b: Array

    def figure(self, name: str) -> Array:
        """By its name in JSON. NaN where it is undefined."""
        with np.errstate(all="ignore"):
            a, b, norm = self.norm_a, self.norm_b, self.norm
            match name:
                case "changed_count":
                    return self.changed
                case "l2_norm" | "l2_distance":
                    figures = norm
                case "max_abs":
                    figures = self.peak
                case "std":
                    figures = self.spread / np.sqrt(self.finite)
                case "rms":
                    figures = norm / np.sqrt(self.finite)
                case "rel_l2":
                    figures = np.where(norm == 0, 0, norm / a)
                case "turn":
                    figures = ((norm - abs(a - b)) / a * ((norm + abs(a - b)) / b) / 2).clip(0, 2)
                    figures[(a == 0) | (b == 0)] = np.nan
                case _:
                    assert name == "cosine", name
                    figures = 1 - self.figure("turn")
        return np.where((self.finite > 0) & np.isfinite(figures), figures, np.nan)

    def grouped(self, starts: Sequence[int], width: int) -> "LineFigures":
        lines = np.asarray(starts)[:, None] + np.arange(width)
        return _joined(LineFigures(*(each[lines] for each in self)))


def end_to_end(parts: Sequence[LineFigures]) -> LineFigures:
    """Of at least one."""
    return LineFigures._make(map(np.concatenate, zip(*parts, strict=True)))


def _joined(parts: LineFigures) -> LineFigures:
    """Along the second axis of each figure."""
    finite = parts.finite.sum(1)
    with np.errstate(all="ignore"):
        mean = (parts.mean * (parts.finite / np.maximum(finite, 1)[:, None])).sum(1)
        between = (parts.mean - mean[:, None]) * np.sqrt(parts.finite)
        spread, norm, norm_a, norm_b = (
            np.hypot.reduce(each, 1, initial=0)
            for each in (np.hypot(parts.spread, between), parts.norm, parts.norm_a, parts.norm_b)
        )
    odd, changed = parts.odd.sum(1), parts.changed.sum(1)
    return LineFigures(finite, mean, spread, norm, parts.peak.max(1), odd, changed, norm_a, norm_b)


class ByLineFold(Fold[list[tuple[int, LineFigures]]]):
    """Of one numeric array, or of two. Its result has one item: 0, and the figures."""

    vouches = True
    chunk_values = 2 * CHUNK_VALUES

    def __init__(self, arrays: Sequence[LazyArray], axis: int) -> None:
        self.arrays, self._axis = tuple(arrays), axis

    def empty(self) -> list[tuple[int, LineFigures]]:
        length = self.arrays[0].shape[self._axis]
        return [(0, LineFigures(*np.zeros((len(LineFigures._fields), length))))]

    def measure(self, chunk: Chunk, /, *values: Array) -> list[tuple[int, LineFigures]]:
        span = chunk.region[self._axis]
        sides = [np.moveaxis(as_reals(v), self._axis, 0).reshape(len(span), -1) for v in values]
        is_wide = any(each.itemsize >= 8 for each in values)
        with np.errstate(all="ignore"):
            return [(span.start, _measured(sides, is_wide))]

    def merge(
        self, first: list[tuple[int, LineFigures]], second: list[tuple[int, LineFigures]], /
    ) -> list[tuple[int, LineFigures]]:
        for start, part in second:
            at, own = first[-1]
            within = slice(start - at, start - at + part.finite.size)
            if within.start < 0 or within.stop > own.finite.size:
                first.append((start, part))
                continue
            both = (np.stack([a[within], b], 1) for a, b in zip(own, part, strict=True))
            for each, joined in zip(own, _joined(LineFigures(*both)), strict=True):
                each[within] = joined
        return first


def _measured(sides: list[Array], is_wide: bool) -> LineFigures:
    def norms(lines: Array) -> Array:
        if not is_wide:
            return np.asarray(np.sqrt(np.einsum("ij,ij->i", lines, lines)))
        unit = np.maximum(abs(lines).max(1), np.finfo(np.float64).tiny)
        return np.asarray(np.linalg.norm(lines / unit[:, None], axis=1) * unit)

    count, length = sides[0].shape
    values = sides[0] if len(sides) == 1 else sides[1] - sides[0]
    nothing, finite, is_finite = np.zeros(count), np.full(count, float(length)), None
    changed = (values != 0).sum(1).astype(np.float64) if sides[1:] else nothing.copy()
    if not np.isfinite(values.sum()):
        is_finite = np.isfinite(values)
        if sides[1:]:
            same = (sides[0] == sides[1]) | (np.isnan(sides[0]) & np.isnan(sides[1]))
            changed = (~same).sum(1).astype(np.float64)
        values, *sides = (np.where(is_finite, each, 0) for each in (values, *sides))
        finite = is_finite.sum(1).astype(np.float64)
    mean = values.sum(1) / np.maximum(finite, 1)
    peak = np.maximum(values.max(1), -values.min(1))
    if sides[1:]:  # A pair's spread is never shown.
        spread, norm_a, norm_b = nothing, norms(sides[0]), norms(sides[1])
    else:
        apart = values - mean[:, None]
        spread = norms(apart if is_finite is None else apart * is_finite)
        norm_a, norm_b = nothing, nothing.copy()
    odd = length - finite
    return LineFigures(finite, mean, spread, norms(values), peak, odd, changed, norm_a, norm_b)
