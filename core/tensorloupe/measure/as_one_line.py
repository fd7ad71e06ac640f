"""A whole tensor, or a whole pair, as one line of `by_line.py`. The kernels can measure that."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tensorloupe.engine.folds import Fold
from tensorloupe.measure.by_line import LineFigures
from tensorloupe.measure.difference.figures import Difference
from tensorloupe.measure.difference.fold import DifferenceFold, differences_in, joined_differences
from tensorloupe.measure.statistics.summary import Summary, SummaryFold, merged
from tensorloupe.measure.statistics.table import rows_of, summary_in
from tensorloupe.tensor.arrays.lazy import LazyArray


def fold_of(arrays: Sequence[LazyArray]) -> Fold[Any]:
    return DifferenceFold(arrays[0], arrays[1]) if arrays[1:] else SummaryFold(arrays[0])


def in_batch(is_pair: bool) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """How a batch gives the results of such folds: for its chunks, and then for a tensor."""
    if is_pair:
        return differences_in, joined_differences
    return lambda *table: [*map(summary_in, rows_of(*table))], partial(reduce, merged)


def line_of(result: Summary | Difference) -> LineFigures:
    figures: tuple[float, ...]
    if isinstance(result, Difference):
        d, finite = result, result.finite_count
        sizes = d.l2_distance, d.max_abs or 0, d.size - finite
        figures = finite, 0, 0, *sizes, d.changed.total, d.norm_a, d.norm_b
    else:
        s, finite = result.stats, result.stats.finite_count
        spread = (s.std or 0) * math.sqrt(finite)
        sizes = s.l2_norm or 0, s.max_abs or 0, s.count - finite
        figures = finite, s.mean or 0, spread, *sizes, 0, 0, 0
    return LineFigures._make(np.array(figures, np.float64)[:, None])
