"""Choosing the rows of a long run that stay."""

import numpy as np

from tensorloupe.tensor.dtypes import Array


def spaced(rows: Array, stride: int) -> Array:
    """A mask of each series' first row in every `stride` steps.

    Series that are measured together keep the same steps, and so does any multiple of the stride.
    """
    order = np.argsort(rows["series"], kind="stable")
    series, stretch = rows["series"][order], rows["step"][order] // stride
    chosen = np.ones(len(rows), bool)
    chosen[order[1:]] = (series[1:] != series[:-1]) | (stretch[1:] != stretch[:-1])
    return chosen


def onsets(rows: Array) -> Array:
    """The positions of each series' first row with NaN, and of its first with Inf."""
    found = []
    for count in ("nan_count", "inf_count"):
        broken = np.flatnonzero(rows[count] > 0)
        found.append(broken[np.unique(rows["series"][broken], return_index=True)[1]])
    return np.concatenate(found)
