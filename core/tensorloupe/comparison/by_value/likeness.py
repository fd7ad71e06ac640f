"""Pairing whole tensors by their values."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorloupe.comparison.by_value.layouts import ALIKE, Fit, best_fit
from tensorloupe.comparison.pairs.fingerprints import (
    TELLING_LENGTH,
    Item,
    is_flat,
    key_of,
    lookalikes,
    take_fingerprints,
)
from tensorloupe.engine.job import Job
from tensorloupe.tensor.dtypes import Array, is_integral

# The norms of neighbouring layers can correlate at 0.99, so a vector must be all but equal.
_ALIKE_VECTORS = 0.999
_NEAR_VECTORS = 0.006
_CERTAIN = 1 - 1e-9
_TRAINED_VECTORS = 0.95
_FEWEST_TRAINED = 16
_FEWEST_INTEGERS = 32


class Found(NamedTuple):
    a: Item
    b: Item
    fit: Fit


class Twins(NamedTuple):
    """Tensors that their values cannot tell apart, such as all-ones norms or tied weights."""

    a: list[Item]
    b: list[Item]


def find_by_value(
    a: Sequence[Item], b: Sequence[Item], job: Job, allowed: Callable[[Found], bool]
) -> tuple[list[Found], list[Twins]]:
    """The likeliest pairs first. Several may claim one weight; the caller takes the first."""
    sizes = {item.array.size for item in a} & {item.array.size for item in b}
    sides = [
        [item for item in side if item.array.size in sizes and _is_telling(item)] for side in (a, b)
    ]
    take_fingerprints([*sides[0], *sides[1]], job)
    plain: dict[Hashable, Twins] = defaultdict(lambda: Twins([], []))
    classes: tuple[dict[Hashable, list[Item]], ...] = defaultdict(list), defaultdict(list)
    for side, items in enumerate(sides):
        for item in (item for item in items if item.marginals):
            if (key := _plain_key(item)) is not None:
                plain[key][side].append(item)
            else:
                classes[side][signature(item)].append(item)

    groups_a, groups_b = (list(side.values()) for side in classes)
    candidates = []
    settled: tuple[set[int], set[int]] = set(), set()
    for i, j in lookalikes(_keys(groups_a), _keys(groups_b)):
        if i in settled[0] and j in settled[1]:
            continue
        job.check()
        found = Found(groups_a[i][0], groups_b[j][0], best_fit(groups_a[i][0], groups_b[j][0]))
        if is_convincing(found):
            candidates.append((found, groups_a[i], groups_b[j]))
            if found.fit.score > _CERTAIN and not _distance(found):
                settled[0].add(i)
                settled[1].add(j)
    candidates.sort(key=lambda each: (-round(each[0].fit.score, 12), _distance(each[0])))
    singles = [found for found, x, y in candidates if len(x) == len(y) == 1 and allowed(found)]
    twins = [Twins(x, y) for _, x, y in candidates if len(x) + len(y) > 2]
    return singles, twins + [each for each in plain.values() if each.a and each.b]


def similar_vectors(a: Sequence[Item], b: Sequence[Item]) -> list[Found]:
    """Those that training could have parted, the likeliest first. Fingerprints have been taken."""
    groups = [
        [
            [item]
            for item in side
            if item.is_vector and item.marginals and item.array.size >= _FEWEST_TRAINED
        ]
        for side in (a, b)
    ]
    pairs = ((groups[0][i][0], groups[1][j][0]) for i, j in lookalikes(*map(_keys, groups)))
    found = [Found(x, y, best_fit(x, y)) for x, y in pairs]
    return sorted(
        (each for each in found if each.fit.score >= _TRAINED_VECTORS),
        key=lambda each: -each.fit.score,
    )


def is_convincing(found: Found) -> bool:
    if not (found.a.is_vector and found.b.is_vector):
        return found.fit.score >= (ALIKE if found.a.array.size >= 64 else _ALIKE_VECTORS)
    return found.fit.score >= _ALIKE_VECTORS or are_near_vectors(found)


def are_near_vectors(found: Found) -> bool:
    """Whether a cast could be all that lies between them."""
    return _distance(found) <= _NEAR_VECTORS


def signature(item: Item) -> Hashable:
    """Equal for copies of one tensor."""
    return item.array.shape, hash(tuple(sums.tobytes() for sums in item.marginals))


def _is_telling(item: Item) -> bool:
    return not is_integral(item.array.dtype) or item.array.size >= _FEWEST_INTEGERS


def _plain_key(item: Item) -> Hashable | None:
    """For a constant or a tiny tensor, which no correlation can tell: its values, roughly."""
    size, longest = item.array.size, _longest(item)
    if is_flat(item.marginals):
        return size, f"{longest[0] * longest.size / size + 0.0:.2g}"
    if longest.size < TELLING_LENGTH:
        return size, *sorted(
            f"{each + 0.0:.2g}" for sums in item.marginals for each in sums if sums.size > 1
        )
    return None


def _keys(groups: Sequence[Sequence[Item]]) -> Iterator[tuple[Hashable, Array, int]]:
    for number, (item, *_) in enumerate(groups):
        for sums in item.marginals:
            if sums.size >= TELLING_LENGTH:
                yield (item.array.size, sums.size), key_of(sums), number


def _longest(item: Item) -> Array:
    return max(item.marginals, key=len)


def _distance(found: Found) -> float:
    """Of two vectors, relative to the first."""
    a, b = _longest(found.a), _longest(found.b)
    if not (found.a.is_vector and a.size == b.size):
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.linalg.norm(b - a) / np.linalg.norm(a), nan=1.0))
