"""Finding the transforms that lay one tensor out like another."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice, permutations, product
from math import isqrt
from typing import NamedTuple

from tensorloupe.anatomy.transforms import Transform, rotary_order, transform, undo_all
from tensorloupe.comparison.pairs.fingerprints import TELLING_LENGTH, Item, likeness, probe
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.views import select
from tensorloupe.tensor.dtypes import Array, is_numeric
from tensorloupe.tensor.regions import Shape

ALIKE = 0.8

_NOT_REORDERED = 0.97
_CLOSE_CALL = 0.05
_MOST_AXES = 5
_MOST_PROBES = 40


class Fit(NamedTuple):
    score: float
    """The likeness of the two once they are laid out alike, from 0 to 1."""
    steps: tuple[Transform, ...] = ()


NO_FIT = Fit(-1.0)


def best_fit(a: Item, b: Item) -> Fit:
    """For two of one size. The fingerprints decide where they can, and otherwise a few values."""
    if a.array.size != b.array.size or not (a.marginals and b.marginals):
        return NO_FIT
    orders = list(_orders(a.array.shape, b.array.shape))
    fits = [_by_marginals(a, b, order, reorder=False) for order in orders]
    if _best(fits).score < _NOT_REORDERED:
        fits = [_by_marginals(a, b, order, reorder=True) for order in orders]
    fit = _best(fits)
    rivals = [each.steps for each in fits if each.score > fit.score - _CLOSE_CALL]
    if len(rivals) > 1 and fit.score >= ALIKE:  # As among a kernel's short axes.
        return Fit(fit.score, _best(_by_probes(a, b, rivals)).steps)
    if fit.score >= ALIKE or (a.is_vector and b.is_vector):
        return fit
    return _best(_by_probes(a, b, islice(arrangements(a.array.shape, b.array.shape), _MOST_PROBES)))


def overlap_fit(a: Item, b: Item) -> Fit:
    """For two that differ in the length of one axis, as after tokens are added."""
    best = NO_FIT
    rank = len(a.array.shape)
    turned = [(transform("transpose", axes=(1, 0)),)] if rank == len(b.array.shape) == 2 else []
    for steps in [(), *turned]:
        other = undo_all(steps, b.array)
        step = overlap(a.array.shape, other.shape)
        if step and min(a.array.size, other.size) >= TELLING_LENGTH:
            common = tuple(map(slice, map(min, a.array.shape, other.shape)))
            x, y = Item(a.weight, select(a.array, common)), Item(b.weight, select(other, common))
            score = next(_by_probes(x, y, [()]), NO_FIT).score
            best = _best([best, Fit(score, (*steps, step))])
    return best


def overlap(a: Shape, b: Shape) -> Transform | None:
    """For two shapes that differ in one length."""
    differing = [axis for axis, (x, y) in enumerate(zip(a, b, strict=False)) if x != y]
    if len(a) != len(b) or len(differing) != 1:
        return None
    return transform("overlap", axis=differing[0], a=a[differing[0]], b=b[differing[0]])


def arrangements(a: Shape, b: Shape) -> Iterator[tuple[Transform, ...]]:
    """Ways to give `b` the shape `a`, the plainest first."""
    for order in _orders(a, b):
        yield _steps_for(a, b, order)
    only_turned = sorted(_long(a)) == sorted(_long(b)) and not are_oblong(a, b)
    if only_turned or max(len(a), len(b)) > _MOST_AXES:
        return
    if a != b:
        yield (transform("reshape", shape=a),)
    for order in islice(permutations(range(len(a))), 1, None):
        back = tuple(order.index(axis) for axis in range(len(a)))
        yield (
            transform("reshape", shape=tuple(a[axis] for axis in order)),
            transform("transpose", axes=back),
        )
    for order in islice(permutations(range(len(b))), 1, None):
        yield transform("transpose", axes=order), transform("reshape", shape=a)


def are_oblong(a: Shape, b: Shape) -> bool:
    """Matrices with the same two lengths, between which a reshape can be taken for a transpose."""
    return len(a) == 2 and a[0] != a[1] and min(a) > 1 and sorted(a) == sorted(b)


def divisors(number: int) -> list[int]:
    small = [n for n in range(1, isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def _best(fits: Iterator[Fit] | Sequence[Fit]) -> Fit:
    """The first, unless a later one is clearly better: a symmetric matrix is not transposed."""
    return reduce(lambda best, fit: fit if fit.score > best.score + 1e-6 else best, fits, NO_FIT)


def _long(shape: Shape) -> list[int]:
    return [length for length in shape if length != 1]


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, length in enumerate(shape) if length != 1]


def _orders(a: Shape, b: Shape) -> Iterator[tuple[int, ...]]:
    """Orders of b's axes, without those of length 1, that give a's lengths."""
    axes = _long_axes(b)
    every = permutations(axes) if len(axes) <= _MOST_AXES else [tuple(axes)]
    return (order for order in every if [b[axis] for axis in order] == _long(a))


def _steps_for(a: Shape, b: Shape, order: tuple[int, ...]) -> tuple[Transform, ...]:
    units = [axis for axis, length in enumerate(b) if length == 1]
    if list(order) == sorted(order):
        return () if a == b else (transform("reshape", shape=a),)
    if len(a) != len(b):
        return transform("transpose", axes=(*order, *units)), transform("reshape", shape=a)
    long, short = iter(order), iter(units)
    return (transform("transpose", axes=tuple(next(short if n == 1 else long) for n in a)),)


def _by_marginals(a: Item, b: Item, order: tuple[int, ...], *, reorder: bool) -> Fit:
    steps = _steps_for(a.array.shape, b.array.shape, order)
    axes = _long_axes(a.array.shape)
    if not axes:
        return Fit(likeness(a.marginals[0], b.marginals[0]), steps)
    pairs = [
        (a.marginals[mine], b.marginals[theirs]) for mine, theirs in zip(axes, order, strict=True)
    ]
    scores = [likeness(*pair) for pair in pairs]
    # Reordered rows keep their likeness along every other axis.
    worst = scores.index(min(scores))
    others = scores[:worst] + scores[worst + 1 :]
    if reorder and min(others, default=1.0) > max(scores[worst], ALIKE):
        score, more = _rotary(*pairs[worst], axes[worst])
        if more and 1 - score < (1 - scores[worst]) / 4:
            scores[worst], steps = score, (*steps, *more)
    telling = [
        score for score, (sums, _) in zip(scores, pairs, strict=True) if sums.size >= TELLING_LENGTH
    ]
    return Fit(min(telling or scores), steps)


def _rotary(a: Array, b: Array, axis: int) -> Fit:
    """Once, or twice as when a reordered model is converted again."""
    fits = [Fit(ALIKE)]
    counts = divisors(a.size // 2)[:-1] if a.size % 2 == 0 and a.size >= TELLING_LENGTH else ()
    for times, heads, inverse in product((1, 2), counts, (False, True)):
        order = rotary_order(a.size, heads, inverse=inverse)
        step = transform("rotary", heads=heads, axis=axis, inverse=inverse)
        fits.append(Fit(likeness(a, b[order if times == 1 else order[order]]), (step,) * times))
    return _best(fits)


def _by_probes(
    a: Item, b: Item, options: Iterator[tuple[Transform, ...]] | Sequence[tuple[Transform, ...]]
) -> Iterator[Fit]:
    if not (is_numeric(a.array.dtype) and is_numeric(b.array.dtype)):
        return
    try:
        wanted = probe(a.array)
        for steps in options:
            laid_out = undo_all(steps, b.array)
            yield Fit(likeness(wanted, probe(laid_out)), steps)
    except SourceChanged:
        raise
    except Error:
        return  # Measuring the pair says what cannot be read.
