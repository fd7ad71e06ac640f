"""The summaries of many tensors as rows of a table, where objects would take five times the room.

A row is plain bytes, so it goes into the cache as it is, and rows join into columns in one step.
"""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import reduce
from math import isfinite
from operator import attrgetter
from struct import Struct
from typing import NewType

import numpy as np

from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.measure.statistics.summary import Summary, merged
from tensorloupe.tensor.dtypes import Array

Row = NewType("Row", bytes)
"""Of values that are all finite floats."""

_COUNTS = ("count", "finite_count", "zero_count", "min_at", "max_at")
_FIGURES = ("min", "max", "mean", "std", "l1_norm", "l2_norm", "origin", "offset")
_COLUMNS = np.dtype([*((name, "i8") for name in _COUNTS), *((name, "f8") for name in _FIGURES)])
_ROW = Struct(f"={len(_COUNTS)}q{len(_FIGURES)}d")
_figures_of = attrgetter(*(each.name for each in fields(TensorStats)[-len(_FIGURES) :]))

unpacked = _ROW.unpack
"""A row's counts and figures, in the order above."""


def rows_of(sizes: Array, moments: Array) -> list[Row]:
    """From the kernel's figures for each tensor, by the same arithmetic as `SummaryFold`."""
    _, zeros, low, low_at, high, high_at, origin, offset, squares, l1 = moments.T
    mean = origin + offset
    std, l2 = np.sqrt(squares / sizes), np.sqrt(squares + sizes * mean * mean)
    columns = sizes, sizes, zeros, low_at, high_at, low, high, mean, std, l1, l2, origin, offset
    table = np.empty(sizes.size, _COLUMNS)
    for name, column in zip((*_COUNTS, *_FIGURES), columns, strict=True):
        table[name] = column
    rows: list[Row] = table.view(f"V{_ROW.size}").tolist()
    return rows


def row_of(summary: Summary) -> Row | None:
    """None unless a row can hold it."""
    s, min_at, max_at, *_ = summary
    figures = _figures_of(s)
    is_plain = all(type(each) is float and isfinite(each) for each in figures)
    if not (is_plain and s.finite_count == s.count):
        return None
    return Row(_ROW.pack(s.count, s.count, s.zero_count, min_at, max_at, *figures))


def summary_in(row: Row) -> Summary:
    count, _, zeros, min_at, max_at, *figures = unpacked(row)
    return Summary(TensorStats(count, 0, 0, zeros, count, *figures), min_at, max_at)


def joined(rows: Sequence[Row]) -> Row | None:
    """Of a tensor, from those of its chunks."""
    return row_of(reduce(merged, map(summary_in, rows)))


def columns_of(summaries: Iterable[Row | Summary]) -> Array:
    """For screening: integers may be rounded, an undefined figure is 0, and places may be lost."""
    rows = [_screened(each.stats) if isinstance(each, Summary) else each for each in summaries]
    return np.frombuffer(b"".join(rows), _COLUMNS)


def _screened(s: TensorStats) -> bytes:
    figures = (figure or 0 for figure in (s.min, s.max, s.mean, s.std, s.l1_norm, s.l2_norm))
    return _ROW.pack(s.count, s.finite_count, s.zero_count, 0, 0, *figures, 0, 0)
