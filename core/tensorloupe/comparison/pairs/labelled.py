"""Lining up two labelled blocks, so that they are compared by label and not by position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod

import numpy as np

from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray, Unreadable
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.labels import AxisLabels
from tensorloupe.tensor.regions import Region, extent
from tensorloupe.tensor.snapshot import Entry

# Reading through a gap of this many values costs about as much as one more read.
_GAP_VALUES = 16 * 1024
_SPAN_VALUES = 1024 * 1024


@dataclass(frozen=True, eq=False)
class Alignment:
    """A and B at the labels that both have, in A's order."""

    left: LazyArray
    right: LazyArray
    only_a: int
    """How many of A's labels B lacks, over all axes."""
    only_b: int
    labels: tuple[AxisLabels, ...] = ()
    """Of `left` and `right`."""


def align_by_label(a: Entry, b: Entry) -> Alignment | None:
    """None unless both have labels of the same names, and these differ in order or in content.

    It reads the labels and no values. Broken labels make both sides `Unreadable`.
    """
    if not a.labels or list(map(_names, a.labels)) != list(map(_names, b.labels)):
        return None
    try:
        files = a.file or "A", b.file or "B"
        matches = [_match(x, y, *files) for x, y in zip(a.labels, b.labels, strict=True)]
    except SourceChanged:
        raise
    except Error as error:
        unreadable = Unreadable(a.array.dtype, a.array.shape, str(error))
        return Alignment(unreadable, unreadable, 0, 0)
    if not any(matches):
        return None
    left = _picked(a.array, [match[0] if match else None for match in matches])
    right = _picked(b.array, [match[1] if match else None for match in matches])
    labels = tuple(
        replace(axis, values=_picked(axis.values, [match[0], None])) if match else axis
        for axis, match in zip(a.labels, matches, strict=True)
    )
    common = sum(left.shape)
    return Alignment(left, right, sum(a.array.shape) - common, sum(b.array.shape) - common, labels)


def _names(axis: AxisLabels) -> list[list[str]]:
    return [sorted(axis.names), *(_names(axis.parent) if axis.parent else ())]


def _rows(axis: AxisLabels, file: str) -> Array:
    """The labels with their columns in order of name, and a parent's in place of its positions."""
    values = axis.values.values()
    order = sorted(range(bool(axis.parent), len(axis.names)), key=axis.names.__getitem__)
    if axis.parent is None:
        return values[:, order]
    positions = values[:, 0]
    if ((positions < 0) | (positions >= axis.parent.length)).any():
        raise Error(f"{file} is damaged: a gradient refers to a sample that its block lacks.")
    return np.hstack([_rows(axis.parent, file)[positions], values[:, order]])


def _match(a: AxisLabels, b: AxisLabels, file_a: str, file_b: str) -> tuple[Array, Array] | None:
    """The positions in A and in B of their common labels, or None if the axes are the same."""
    rows_a, rows_b = _rows(a, file_a), _rows(b, file_b)
    if np.array_equal(rows_a, rows_b):
        return None
    both = np.concatenate([rows_a, rows_b])
    order = np.lexsort(both.T)  # It is stable, so A's label comes just before its match in B.
    ordered = both[order]
    same = np.flatnonzero((ordered[1:] == ordered[:-1]).all(axis=1))
    in_a, in_b = order[same], order[same + 1] - len(rows_a)
    for file, repeated in ((file_a, in_b < 0), (file_b, in_a >= len(rows_a))):
        if repeated.any():
            raise Error(f"{file} is damaged: a label of {', '.join(a.names)} occurs twice.")
    as_in_a = np.argsort(in_a)
    return in_a[as_in_a], in_b[as_in_a]


def _picked(array: LazyArray, picks: Sequence[Array | None]) -> LazyArray:
    """`array` at the given positions of each axis; None takes them all."""
    needed = [
        None if pick is None or np.array_equal(pick, np.arange(length)) else pick
        for pick, length in zip(picks, array.shape, strict=True)
    ]
    return array if all(pick is None for pick in needed) else _Picked(array, needed)


class _Picked(LazyArray):
    __slots__ = ("_base", "_picks")

    def __init__(self, base: LazyArray, picks: Sequence[Array | None]) -> None:
        shape = (
            n if pick is None else len(pick) for pick, n in zip(picks, base.shape, strict=True)
        )
        super().__init__(base.dtype, tuple(shape))
        self._base = base
        self._picks = picks

    @property
    def backing(self) -> Backing:
        # With no key, since it does not hold the same values as others over this storage.
        return self._base.backing._replace(resident=False, key=None)

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        """Rows that lie near each other are read together, and the other axes by their bounds."""
        rows, *inner = (
            np.arange(span.start, span.stop, span.step)
            if pick is None
            else pick[span.start : span.stop : span.step]
            for span, pick in zip(region, self._picks, strict=True)
        )
        bounds = tuple(range(int(at.min()), int(at.max()) + 1) for at in inner)
        within = [at - span.start for at, span in zip(inner, bounds, strict=True)]
        order = np.argsort(rows)
        rows = rows[order]
        offsets = rows * prod(self._base.shape[1:])
        apart = (np.diff(offsets) > _GAP_VALUES) & (np.diff(rows) > 1)
        cuts = np.flatnonzero(apart | (np.diff(offsets // _SPAN_VALUES) > 0)) + 1
        result = np.empty(extent(region), self.dtype)
        for start, stop in pairwise([0, *cuts.tolist(), len(rows)]):
            first, last = int(rows[start]), int(rows[stop - 1])
            part = self._base.read((range(first, last + 1), *bounds), buffer)
            result[order[start:stop]] = part[np.ix_(rows[start:stop] - first, *within)]
        return result
