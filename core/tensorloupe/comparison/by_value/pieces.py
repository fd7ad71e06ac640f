"""Fused and stacked tensors, whose pieces the other side keeps apart."""

from collections.abc import Hashable, Iterator, Sequence
from math import gcd

from tensorloupe.anatomy.transforms import Transform, Which, transform, undo
from tensorloupe.comparison.by_value.layouts import best_fit, divisors
from tensorloupe.comparison.by_value.likeness import Found, is_convincing
from tensorloupe.comparison.pairs.fingerprints import (
    TELLING_LENGTH,
    Item,
    key_of,
    lookalikes,
    take_fingerprints,
)
from tensorloupe.engine.job import Job
from tensorloupe.measure.statistics.marginals import LONGEST
from tensorloupe.tensor.dtypes import Array

_MOST_STACKED = 4096
_MOST_GROUPS = 256
_MOST_OFFSETS = 80
_FEWEST_GROUP_ROWS = 2


def unstacked(items: Sequence[Item], others: Sequence[Item], side: Which) -> list[Item]:
    """The slices along the first axis of those tensors that may be stacks of the others."""
    sizes = {other.array.size for other in others}
    pieces = []
    for item in items:
        count = item.array.shape[0] if len(item.array.shape) >= 3 else 0
        each = item.array.size // max(count, 1)
        if 1 < count <= _MOST_STACKED and any(
            each == parts * size for size in sizes for parts in (1, 2, 3)
        ):
            steps = (transform("index", side=side, at=at) for at in range(count))
            pieces += [_piece(item, step) for step in steps]
    return pieces


def find_slices(
    wholes: Sequence[Item], parts: Sequence[Item], side: Which, job: Job
) -> list[Found]:
    """Parts that are rows of a whole: one block of them, or the same rows of every head.

    A slice's sums along the cut axis are among the whole's, so proposing one reads nothing.
    """
    lengths: dict[int, set[int]] = {}  # By the number of values in one row.
    for part in parts:
        for length in part.array.shape:
            if length >= TELLING_LENGTH:
                lengths.setdefault(part.array.size // length, set()).add(length)
    cuts = [
        (whole, axis, length)
        for whole in wholes
        for axis, total in enumerate(whole.array.shape)
        if 0 < total <= LONGEST
        for length in lengths.get(whole.array.size // total, ())
        if length < total
    ]
    sizes = {whole.array.size // whole.array.shape[axis] * length for whole, axis, length in cuts}
    parts = [part for part in parts if part.array.size in sizes]
    take_fingerprints([*dict.fromkeys(whole for whole, _, _ in cuts), *parts], job)
    proposals: list[tuple[Item, Transform]] = []

    def proposed() -> Iterator[tuple[Hashable, Array, int]]:
        for whole, axis, length in (cut for cut in cuts if cut[0].marginals):
            job.check()
            sums = whole.marginals[axis]
            for start, stop, groups in _ways(sums.size, length):
                step = transform(
                    "slice", side=side, axis=axis, start=start, stop=stop, groups=groups
                )
                proposals.append((whole, step))
                key = key_of(sums.reshape(groups, -1)[:, start:stop].reshape(-1))
                yield (whole.array.size // sums.size, length), key, len(proposals) - 1

    wanted = (
        ((part.array.size // sums.size, sums.size), key_of(sums), number)
        for number, part in enumerate(parts)
        for sums in part.marginals
        if sums.size >= TELLING_LENGTH
    )
    pairs = [(parts[i], _piece(*proposals[j])) for i, j in lookalikes(wanted, proposed())]
    take_fingerprints((piece for _, piece in pairs), job)
    sided = ((piece, part) if side == "a" else (part, piece) for part, piece in pairs)
    found = [each for a, b in sided if is_convincing(each := Found(a, b, best_fit(a, b)))]
    return sorted(found, key=lambda each: -round(each.fit.score, 12))


def _ways(total: int, length: int) -> Iterator[tuple[int, int, int]]:
    """Where `length` of `total` rows may lie: from a start to a stop in each of some groups."""
    for groups in divisors(gcd(total, length)):
        each, own = total // groups, length // groups
        if groups > _MOST_GROUPS or (groups > 1 and own < _FEWEST_GROUP_ROWS):
            continue
        starts = range(0, each - own + 1, gcd(each, own))
        for start in starts if len(starts) <= _MOST_OFFSETS else (0, each - own):
            yield start, start + own, groups
    if total == 2 * length:  # Gate and up, row by row.
        yield from ((start, start + 1, length) for start in (0, 1))


def _piece(item: Item, step: Transform) -> Item:
    return Item(item.weight, undo(step, item.array), (*item.steps, step))
