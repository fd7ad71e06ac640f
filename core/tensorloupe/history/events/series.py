"""What can happen to one figure over time. Plain numpy, so that a training process can use it.

A series is a sequence of floats, with NaN where there is no figure. Results are positions in it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tensorloupe.history.events.thresholds import (
    DRIFT_FACTOR,
    DRIFT_SHARE,
    DRIFT_STRETCHES,
    EXPLOSION_FACTOR,
    EXPLOSION_PACE,
    JUMP_FACTOR,
    LEAST_POINTS,
    ONSET_SHARE,
    RECENT_POINTS,
    RUNAWAY_FACTOR,
    STEADY_SHARE,
    SURGE_FACTOR,
    SURGE_FLOOR,
    UNSLOWED_SHARE,
    USUAL_MOVE_QUANTILE,
)
from tensorloupe.tensor.dtypes import Array


class Shift(NamedTuple):
    """A series left `before` at the position `start`, and reached `after` at `end`."""

    start: int
    end: int
    before: float
    after: float


def first_positive(counts: ArrayLike) -> int | None:
    """Where a count, as of NaN values, is first above zero."""
    found = np.flatnonzero(np.asarray(counts, np.float64) > 0)
    return int(found[0]) if found.size else None


def explosion(sizes: ArrayLike, floor: float = 0.0) -> Shift | None:
    """The first runaway growth of a size, such as a norm, and the highest point after it.

    Sizes below `floor` count as `floor`, so that growing out of nothing is no explosion.
    """
    at, seen = _known(sizes, positive=not floor)
    if seen.size < 2 or seen.max() < EXPLOSION_FACTOR * max(seen.min(), floor):
        return None
    logs = np.log(np.maximum(seen, floor))
    # Against the highest of the last few points: recovering from a dip is not growth.
    padded = np.concatenate([np.full(RECENT_POINTS, logs[0]), logs[:-1]])
    level = np.lib.stride_tricks.sliding_window_view(padded, RECENT_POINTS).max(1)
    doubles = logs - level > np.log(EXPLOSION_PACE)
    calm = np.maximum.accumulate(np.where(doubles, 0, np.arange(logs.size)))
    sudden = doubles & (
        logs - level[np.minimum(calm + 1, calm.size - 1)] >= np.log(EXPLOSION_FACTOR)
    )
    reached = np.flatnonzero(
        sudden | (logs - np.minimum.accumulate(level) >= np.log(RUNAWAY_FACTOR))
    )
    if not reached.size:
        return None
    last = int(reached[0])
    if doubles[last]:
        start = int(calm[last]) + 1
    else:  # The knee: the point farthest below a straight climb.
        climb = np.linspace(level[: last + 1].min(), logs[last], last + 1)
        start = min(int((climb - logs[: last + 1]).argmax()) + 1, last)
    top = start + int(seen[start:].argmax())
    return Shift(int(at[start]), int(at[top]), float(seen[start - 1]), float(seen[top]))


def surge(sizes: ArrayLike) -> Shift | None:
    """The first rise of a noisy size far above its geometric mean so far, and the top after it."""
    at, seen = _known(sizes)
    if seen.size <= LEAST_POINTS or seen.max() < SURGE_FACTOR:
        return None
    logs = np.log(np.maximum(seen, SURGE_FLOOR))
    usual = np.concatenate([logs[:1], np.cumsum(logs)[:-1] / np.arange(1, logs.size)])
    excess = np.where(np.arange(logs.size) < LEAST_POINTS, 0, logs - usual)
    if (reached := first_positive(excess - np.log(SURGE_FACTOR))) is None:
        return None
    start = int(np.flatnonzero(excess[:reached] < np.log(SURGE_FACTOR) / 2)[-1]) + 1
    top = start + int(seen[start:].argmax())
    return Shift(int(at[start]), int(at[top]), float(np.median(seen[:start])), float(seen[top]))


def size_drift(sizes: ArrayLike, floor: float = 0.0) -> Shift | None:
    """A size that grows or shrinks steadily, to a multiple or a fraction of what it was.

    Growth that slows down is what learning looks like, and is none.
    """
    at, seen = _known(sizes, positive=True)
    shift = _steady_move(at, seen, np.log(np.maximum(seen, floor)), np.log(DRIFT_FACTOR))
    if shift and shift.after > shift.before:
        midway = np.interp((shift.start - 1 + shift.end) / 2, at, seen)
        return shift if shift.after - midway >= UNSLOWED_SHARE * (midway - shift.before) else None
    return shift


def mean_drift(means: ArrayLike, stds: ArrayLike, floor: float = 0.0) -> Shift | None:
    """A mean that moves steadily, and far for the size of the values: wandering near 0 is none."""
    spreads = np.asarray(stds, np.float64)
    at, seen = _known(np.where(np.isfinite(spreads), means, np.nan))
    if not at.size:
        return None
    size = max(float(np.hypot(seen[0], spreads[at[0]])), float(spreads[at[-1]]), floor)
    return _steady_move(at, seen, seen, DRIFT_SHARE * size)


@np.errstate(over="ignore")
def jumps(values: ArrayLike, scales: ArrayLike) -> list[Shift]:
    """Each move between neighbours that is far beyond the usual ones, and beyond the scale.

    `scales` has one size for each point, such as the root mean square of the tensor's values.
    The smaller of the two neighbours' counts, unless it is 0.
    """
    sizes = np.abs(np.broadcast_to(np.asarray(scales, np.float64), np.shape(values)))
    at, seen = _known(np.where(np.isfinite(sizes), values, np.nan))
    moves, least = np.abs(np.diff(seen)), np.minimum(sizes[at[:-1]], sizes[at[1:]])
    least = np.where(sizes[at[:-1]] > 0, least, np.inf)
    found = []
    for n in np.flatnonzero(moves > least).tolist():
        before, after = moves[max(n - 2 * RECENT_POINTS, 0) : n], moves[n + 1 : n + RECENT_POINTS]
        near = np.concatenate([before, after])
        usual = np.quantile(near, USUAL_MOVE_QUANTILE, method="lower") if near.size else np.inf
        if moves[n] > JUMP_FACTOR * usual:
            found.append(Shift(int(at[n + 1]), int(at[n + 1]), float(seen[n]), float(seen[n + 1])))
    return found


def _known(values: ArrayLike, positive: bool = False) -> tuple[Array, Array]:
    series = np.asarray(values, np.float64)
    at = np.flatnonzero(np.isfinite(series) & (series > 0 if positive else True))
    return at, series[at]


@np.errstate(over="ignore", invalid="ignore")
def _steady_move(at: Array, seen: Array, path: Array, distance: float) -> Shift | None:
    """`path` ends more than `distance` from where it began, by many moves in one direction."""
    if path.size < LEAST_POINTS or not np.ptp(path) > distance:
        return None
    parts = np.array_split(path, min(DRIFT_STRETCHES, path.size))
    smooth = np.array([np.median(part) for part in parts]) if path.size > DRIFT_STRETCHES else path
    net, moves = smooth[-1] - smooth[0], np.abs(np.diff(smooth))
    if not abs(net) > max(distance, STEADY_SHARE * moves.sum(), moves.max() / STEADY_SHARE):
        return None
    start = int(np.flatnonzero((path - smooth[0]) / net < ONSET_SHARE)[-1]) + 1
    start = min(start, path.size - 1)
    return Shift(int(at[start]), int(at[-1]), float(seen[start - 1]), float(seen[-1]))
