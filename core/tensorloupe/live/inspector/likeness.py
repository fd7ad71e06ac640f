"""How alike tracked tensors are, from their kept values."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from uuid import UUID

import numpy as np

from tensorloupe.live.inspector.kept import Kept
from tensorloupe.live.inspector.records import TensorComparison, TensorInfo
from tensorloupe.live.thresholds import RESEMBLING
from tensorloupe.measure.difference.subtraction import subtract
from tensorloupe.measure.magnitudes import defined, normalised
from tensorloupe.measure.plain import PlainDifferenceFold, chunks_of, fold_here
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.measure.statistics.summary import summarize_carefully
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.dtypes import Array, Kind, as_reals, is_integral, is_numeric, kind_of
from tensorloupe.tensor.regions import Shape

_ROWS_AT_ONCE = 256


def compare(first: tuple[TensorInfo, Kept], second: tuple[TensorInfo, Kept]) -> TensorComparison:
    (a, kept_a), (b, kept_b) = first, second
    result = TensorComparison(a.id, b.id, (a.name, b.name), a.shape == b.shape, a.dtype == b.dtype)
    x, y = kept_a.sample, kept_b.sample
    if not (result.shape_match and is_numeric(x.dtype) and is_numeric(y.dtype)):
        return result
    if kept_a.copy is not None and kept_b.copy is not None:
        x, y = kept_a.copy, kept_b.copy
    result = replace(result, sampled=x.size < a.stats.count)
    difference = fold_here(PlainDifferenceFold(InMemory(x), InMemory(y)))
    if not (count := difference.finite_count):
        return result
    return replace(
        result,
        compared_count=count,
        mse=defined(difference.l2_distance * (difference.l2_distance / count)),
        mae=defined(difference.l1_distance / count),
        max_abs=defined(difference.max_abs),
        cosine=difference.cosine,
        correlation=_correlation(x, y),
    )


def _correlation(x: Array, y: Array) -> float | None:
    """Pearson's, in two passes: sums of raw products cancel when the values lie far from zero."""
    if Kind.COMPLEX in (kind_of(x.dtype), kind_of(y.dtype)):
        return None
    first = second = TensorStats()
    for a, b in _finite_pairs(x, y):
        first = first.merge(summarize_carefully(a).stats)
        second = second.merge(summarize_carefully(b).stats)
    if not (first.std and second.std):
        return None
    total = sum(
        float((_scores(a, first) * _scores(b, second)).sum()) for a, b in _finite_pairs(x, y)
    )
    return max(-1.0, min(total / first.count, 1.0))


def _finite_pairs(x: Array, y: Array) -> Iterator[tuple[Array, Array]]:
    for _, parts in chunks_of(InMemory(x), InMemory(y)):
        # Integers count from the first, since a float64 cannot tell large neighbours apart.
        a, b = (
            subtract(whole[:1], part) if is_integral(whole.dtype) else as_reals(part)
            for whole, part in zip((x, y), parts, strict=True)
        )
        finite = np.isfinite(a) & np.isfinite(b)
        yield (a, b) if finite.all() else (a[finite], b[finite])


def _scores(values: Array, stats: TensorStats) -> Array:
    assert stats.mean is not None and stats.std
    if (stats.max_abs or 0) > 1e300:  # The distance from the mean might overflow.
        return values / stats.std - stats.mean / stats.std
    return (values - stats.mean) / stats.std


def resemblances(tensors: Sequence[tuple[TensorInfo, Kept]]) -> Iterator[tuple[UUID, list[UUID]]]:
    """The others of its shape that each tensor resembles, by their samples."""
    groups: defaultdict[Shape, list[tuple[TensorInfo, Array]]] = defaultdict(list)
    for info, kept in tensors:
        is_real = kind_of(kept.sample.dtype) is not Kind.COMPLEX
        if is_real and 0 < info.stats.finite_count == info.stats.count:
            groups[info.shape].append((info, kept.sample))
    for group in groups.values():
        ids = np.array([info.id for info, _ in group])
        for (info, _), near in zip(group, _nearness(group), strict=True):
            yield info.id, ids[near].tolist()


def _nearness(group: Sequence[tuple[TensorInfo, Array]]) -> Iterator[Array]:
    """A mask over the group for each member. One matrix product serves all the pairs."""
    count, size = len(group), group[0][1].size
    units, means, spreads = np.empty((count, size)), np.empty(count), np.empty(count)
    for row, (_, sample) in enumerate(group):
        halves = as_reals(sample) / 2  # No difference between two of these overflows.
        means[row] = summarize_carefully(halves).stats.mean
        units[row], spreads[row] = normalised(halves - means[row])
    # A sample with no spread says little, unless the whole tensor has none.
    constant = np.array([info.stats.min == info.stats.max for info, _ in group])
    for start in range(0, count, _ROWS_AT_ONCE):
        for row, cosines in enumerate(units[start : start + _ROWS_AT_ONCE] @ units.T, start):
            with np.errstate(all="ignore"):
                least = np.minimum(spreads, spreads[row])
                ratios, shifts = np.maximum(spreads, spreads[row]) / least, means - means[row]
                squares = 1 + ratios * (ratios - 2 * cosines) + size * (shifts / least) ** 2
            near = (squares <= RESEMBLING**2) | (constant & constant[row] & (shifts == 0))
            near[row] = False
            yield near
