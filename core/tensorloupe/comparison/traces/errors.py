"""How far two matrices lie apart, token by token, in float64."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, as_reals

_BLOCK = 1 << 16
_FEWEST_CHANNELS = 8
"""In a narrower row, one value near zero makes any error look large. Such rows count as one."""
_MASKED = -9_900.0


@dataclass(frozen=True, eq=False)
class Errors:
    distances: Array
    """‖b − a‖ of each row. Infinite where only one side is finite."""
    norms: Array
    """‖a‖ of each row."""

    @cached_property
    def usual_norm(self) -> float:
        norms = self.norms[self.norms > 0]
        return float(np.median(norms)) if norms.size else 0.0

    @property
    def by_row(self) -> Array:
        return _ratios(self.distances, np.maximum(self.norms, 1e-3 * self.usual_norm))

    @property
    def median(self) -> float:
        """Rows that are zero on both sides, as many gradients are, do not count."""
        errors = self.by_row[(self.norms > 0) | (self.distances > 0)]
        return float(np.median(errors)) if errors.size else 0.0

    @property
    def against_usual(self) -> Array:
        """Each row's error, but a small row's as a share of the usual norm."""
        return _ratios(self.distances, np.maximum(self.norms, self.usual_norm))


def _ratios(distances: Array, norms: Array) -> Array:
    """Where A is all zero, anything else counts as wholly off."""
    off = np.where(np.isinf(distances), np.inf, distances > 0)
    return np.asarray(np.divide(distances, norms, out=off, where=norms > 0))


def by_row(pair: tuple[LazyArray, LazyArray]) -> tuple[Array, Array]:
    """The fields of `Errors`."""
    left, right = pair
    distances, norms = [], []
    for a, b in blocks(left, right):
        with np.errstate(all="ignore"):
            np.subtract(b, a, out=b)
            distances.append(np.vecdot(b, b))
            norms.append(np.vecdot(a, a))
    squares = (
        np.nan_to_num(np.concatenate(distances), nan=np.inf, posinf=np.inf),
        np.concatenate(norms),
    )
    if left.shape[1] < _FEWEST_CHANNELS:
        squares = squares[0].sum(keepdims=True), squares[1].sum(keepdims=True)
    return np.sqrt(squares[0]), np.sqrt(squares[1])


def blocks(left: LazyArray, right: LazyArray) -> Iterator[tuple[Array, Array]]:
    """Copies of some rows at a time. What both sides mask or lack in the same way is zero."""
    rows, width = left.shape
    step = max(1, _BLOCK // width)
    for start in range(0, rows, step):
        region = range(start, min(start + step, rows)), range(width)
        a, b = (
            np.array(as_reals(side.read(region)), copy=None, order="C") for side in (left, right)
        )
        a, b = (x.copy() if side.dtype == np.float64 else x for x, side in ((a, left), (b, right)))
        if not (a.min() > _MASKED and a.max() < np.inf):
            alike = (is_masked(a) & is_masked(b)) | (np.isnan(a) & np.isnan(b))
            alike |= np.isinf(a) & (a == b)
            a[alike] = b[alike] = 0
            b[lost := ~np.isfinite(a)] = np.inf
            a[lost] = 0
        yield a, b


def is_masked(scores: Array) -> Array:
    """Masks add −10,000, the least value of a type, or something as far down."""
    return np.asarray((scores < -1e8) | (abs(scores + 65_504) < 100) | (abs(scores + 1e4) < 100))
