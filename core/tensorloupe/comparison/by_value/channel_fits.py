"""What a sample of a pair of matrices says about a factor for each row or column."""

from typing import NamedTuple

import numpy as np

from tensorloupe.comparison.pairs.pairing import Match
from tensorloupe.measure.kernels.coded import compiled
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, as_reals
from tensorloupe.tensor.regions import Region

_LINES = 256
"""So many values of 4 bits give a factor to within 1 %."""


class Estimate(NamedTuple):
    """Of B's factor over A's, for each channel."""

    logarithm: Array
    weight: Array
    """The inverse of its variance: 0 where nothing is known."""
    rest: float = 0.0
    """The share of B's norm that the factors leave unexplained."""

    def inverse(self) -> "Estimate":
        return self._replace(logarithm=-self.logarithm)


class Support(NamedTuple):
    """For given factors of the columns. All three are sums of squares."""

    gain: float
    """How much of the distance they explain."""
    expected: float
    """How much they would, if they were right. If they are wrong, the gain is minus that."""
    noise: float
    """Of one value."""


def of_columns(match: Match) -> Estimate:
    rows, columns = match.left.shape
    a, b = _sample(match, (range(min(rows, _LINES)), range(columns)))
    return _of_b(match, _slopes(a.T, b.T))


def of_rows(match: Match, rows: range) -> Estimate:
    region = rows, range(min(match.left.shape[1], _LINES))
    return _of_b(match, _slopes(*_sample(match, region)))


def support_for(match: Match, factors: list[Array]) -> list[Support]:
    """Whatever factors the rows may have."""
    rows, columns = match.left.shape
    a, b = _sample(match, (range(min(rows, _LINES // 4)), range(columns)))
    if _is_turned(match):
        factors = [1 / each for each in factors]
    without = _rests(a, b).sum()
    rests = [(_rests(a * each, b).sum(), _rests(a, a * each).sum()) for each in factors]
    return [Support(without - rest, own, min(rest, without) / a.size) for rest, own in rests]


def combined(*estimates: Estimate) -> Array:
    total = sum(each.weight for each in estimates)
    mean = sum(each.weight * each.logarithm for each in estimates) / np.maximum(total, 1e-30)
    return np.asarray(np.exp(mean))


def whole(array: LazyArray) -> Array:
    return as_reals(array.values())


def _is_turned(match: Match) -> bool:
    return match.quantized == ("a",)


def _of_b(match: Match, estimate: Estimate) -> Estimate:
    return estimate.inverse() if _is_turned(match) else estimate


def _sample(match: Match, region: Region) -> tuple[Array, Array]:
    """The exact side first: a fit to noisy values is biased."""
    a, b = (as_reals(compiled(side).values(region)) for side in (match.left, match.right))
    return (b, a) if _is_turned(match) else (a, b)


def _dots(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", a, b))


def _rests(a: Array, b: Array) -> Array:
    """For each row, the squares of what no multiple of `a` explains of `b`."""
    return np.asarray(_dots(b, b) - _dots(a, b) ** 2 / np.maximum(_dots(a, a), 1e-300))


def _slopes(a: Array, b: Array) -> Estimate:
    slopes, rests, squares = _dots(a, b) / _dots(a, a), _rests(a, b), _dots(b, b)
    known = np.isfinite(slopes) & (slopes > 0)
    weight = a.shape[1] * (squares - rests) / np.maximum(rests, 1e-8 * squares)
    rest = float(np.sqrt(max(rests.sum(), 0) / squares.sum()))
    return Estimate(np.log(np.where(known, slopes, 1)), np.where(known, weight, 0), rest)
