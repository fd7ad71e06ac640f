"""Fingerprints of tensors, and finding those that look alike without comparing all against all."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from tensorloupe.anatomy.transforms import Transform
from tensorloupe.anatomy.weight import Weight
from tensorloupe.engine.cache.origins import derived
from tensorloupe.engine.cache.recall import Kind, recalled
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_folds
from tensorloupe.measure.statistics.marginals import MarginalsFold, marginals_of
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import Array, as_reals, is_numeric

TELLING_LENGTH = 8
"""Along a shorter axis, sums agree by chance."""

_KEY_LENGTH = 64
_LEAST_LIKENESS = 0.7
_CANDIDATES = 3
# A bucket larger than this is split by the signs of some of the keys' entries, several times over.
_BUCKET = 256
_BANDS = 6
_PROBE_RUNS, _PROBE_RUN = 4, 192
_READ_WHOLE = 8192
"""So few values take less time than the calls for several runs."""
_MARGINALS = Kind[tuple[Array, ...]]("marginals", tuple, tuple)


@dataclass(eq=False, slots=True)
class Item:
    """A weight, or a piece of one, that is looking for its counterpart."""

    weight: Weight
    array: LazyArray
    steps: tuple[Transform, ...] = ()
    """What cuts the piece out."""
    marginals: tuple[Array, ...] = field(default=())
    """Empty until they are taken, and for a tensor that has none."""

    @property
    def is_vector(self) -> bool:
        return sum(length > 1 for length in self.array.shape) <= 1


def take_fingerprints(items: Iterable[Item], job: Job) -> None:
    wanted = [i for i in items if not i.marginals and i.array.size and is_numeric(i.array.dtype)]
    job.total += sum(item.array.size for item in wanted)

    def measure(items: Sequence[Item]) -> Iterator[tuple[Array, ...] | Error]:
        folds = (MarginalsFold(reshape(item.array, item.array.shape or (1,))) for item in items)
        return (r if isinstance(r, Error) else marginals_of(r) for r in run_folds(folds, job))

    origins = [derived((item.steps, item.array.shape), item.weight.origin) for item in wanted]
    results = recalled(_MARGINALS, wanted, origins, measure, job, lambda item: item.array.size)
    for item, result in zip(wanted, results, strict=True):
        if not isinstance(result, Error):
            item.marginals = result


def likeness(first: Array, second: Array) -> float:
    """The correlation of two vectors, which no scale or offset changes; 1 for equal ones."""
    if first[0] == second[0] and np.array_equal(first, second):
        return 1.0
    return abs(_dot(_standardised(first), _standardised(second)))


def key_of(sums: Array) -> Array:
    return _standardised(sums[key_places(sums.size)])


@cache
def key_places(length: int) -> Array:
    if length <= _KEY_LENGTH:
        return np.arange(length)
    return np.sort(np.random.default_rng(length).choice(length, _KEY_LENGTH, replace=False))


def probe(array: LazyArray) -> Array:
    """Some values from places that depend on its size alone, with 0 for those not finite."""
    size = array.size
    if size <= _PROBE_RUNS * _PROBE_RUN:
        values = array.run(0, size)
    else:
        starts = (
            (size - _PROBE_RUN) * (2 * at + 1) * 15 // (31 * _PROBE_RUNS)
            for at in range(_PROBE_RUNS)
        )
        whole = array.values().reshape(-1) if size <= _READ_WHOLE else None
        run = array.run if whole is None else lambda start, stop: whole[start:stop]
        values = np.concatenate([run(start, start + _PROBE_RUN) for start in starts])
    return np.nan_to_num(as_reals(values), posinf=0.0, neginf=0.0)


def lookalikes(
    first: Iterable[tuple[Hashable, Array, int]], second: Iterable[tuple[Hashable, Array, int]]
) -> list[tuple[int, int]]:
    """Given a bucket, a key and a number for each: pairs of numbers, the most alike first."""
    buckets: dict[Hashable, tuple[list[tuple[Array, int]], ...]] = defaultdict(lambda: ([], []))
    for side, keys in enumerate((first, second)):
        for bucket, key, number in keys:
            buckets[bucket][side].append((key, number))
    scores: dict[tuple[int, int], float] = {}
    for mine, theirs in buckets.values():
        if mine and theirs:
            x, y = (np.array([key for key, _ in side], np.float32) for side in (mine, theirs))
            for i, j, score in _nearest(x, y):
                pair = mine[i][1], theirs[j][1]
                scores[pair] = max(score, scores.get(pair, 0.0))
    return sorted(scores, key=lambda pair: (-scores[pair], pair))


def _nearest(x: Array, y: Array) -> Iterator[tuple[int, int, float]]:
    for rows, columns in _groups(x, y):
        for start in range(0, rows.size, _BUCKET):
            part = rows[start : start + _BUCKET]
            scores = np.abs(x[part] @ y[columns].T)
            least = np.maximum(_LEAST_LIKENESS, scores.max(axis=1) - 0.1)
            count = min(_CANDIDATES, columns.size)
            best = np.argpartition(-scores, count - 1, axis=1)[:, :count]
            top = np.take_along_axis(scores, best, 1)
            i, rank = np.nonzero(top >= least[:, None])
            found = part[i], columns[best[i, rank]], top[i, rank]
            yield from zip(*(each.tolist() for each in found), strict=True)


def _groups(x: Array, y: Array) -> Iterator[tuple[Array, Array]]:
    if min(len(x), len(y)) <= _BUCKET:
        yield np.arange(len(x)), np.arange(len(y))
        return
    bits = (max(len(x), len(y)) // _BUCKET).bit_length() + 2
    for band in range(_BANDS):
        planes = np.random.default_rng(band).standard_normal((x.shape[1], bits), np.float32)
        mine, theirs = (_by_code((keys @ planes > 0) @ (1 << np.arange(bits))) for keys in (x, y))
        yield from ((rows, theirs[code]) for code, rows in mine.items() if code in theirs)


def _by_code(codes: Array) -> dict[int, Array]:
    order = np.argsort(codes, kind="stable")
    distinct, starts = np.unique(codes[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))


def is_flat(sums: Sequence[Array]) -> bool:
    """Whether marginals show nothing, as those of a constant tensor."""
    return all(np.ptp(each) <= 1e-9 * abs(each[0]) for each in sums)


def _standardised(values: Array) -> Array:
    largest = float(np.abs(values).max())
    if not 0 < largest < math.inf:
        return np.zeros(values.size)
    centred = values / largest
    centred -= centred.sum() / centred.size
    norm = math.sqrt(_dot(centred, centred))
    return centred / norm if norm > 1e-9 else np.zeros(values.size)


def _dot(first: Array, second: Array) -> float:
    """Without BLAS, whose threads take longer to wake than a vocabulary's sums take to add."""
    return float(np.einsum("i,i->", first, second))
