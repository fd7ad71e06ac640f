"""Pairing a layer and its BatchNorm with the one layer that the other side has folded them into."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from tensorloupe.anatomy.names.patterns import module_of
from tensorloupe.anatomy.weight import Weight
from tensorloupe.comparison.by_value.batch_norm import (
    EPSILONS,
    Folding,
    as_affine,
    foldings,
    free_norms,
    is_variance,
)
from tensorloupe.comparison.by_value.layouts import arrangements, best_fit
from tensorloupe.comparison.by_value.likeness import Found
from tensorloupe.comparison.by_value.search import Search
from tensorloupe.comparison.pairs.fingerprints import Item, probe, take_fingerprints
from tensorloupe.comparison.pairs.pairing import How, matched
from tensorloupe.tensor.dtypes import as_reals

_NEAR_BIAS = 0.1
_EQUAL = 5e-7
"""A few roundings of float32."""


def folded_kernels(search: Search, side: int) -> dict[Item, Folding]:
    """What the free layers of a side would be when folded, if the other side has no BatchNorm."""
    if any(is_variance(name) for name in search.stocks[1 - side].weights):
        return {}
    stock, free = search.stocks[side], [item.weight for item in search.items(side)]
    kernels = (
        (f.folded_kernel(EPSILONS[0]), f) for f in foldings(free, stock.weights, stock.which)
    )
    return {Item(kernel, kernel.array): folding for kernel, folding in kernels}


def take_affine(search: Search, side: int) -> None:
    """A BatchNorm that cannot be folded into a layer is exported as a product, and then a sum."""
    if any(is_variance(name) for name in search.stocks[1 - side].weights):
        return
    free = [item.weight for item in search.items(side)]
    for _, norm in free_norms(free, search.stocks[side].weights):
        if not {part.name for part in norm} <= search.free[side].keys():
            continue
        size = norm[0].array.size
        others = [i for i in search.items(1 - side) if i.is_vector and i.array.size == size]
        take_fingerprints(others, search.job)
        if _equal(norm[3], others):  # It is still a BatchNorm there.
            continue
        for factor, addend in (as_affine(norm, epsilon) for epsilon in EPSILONS):
            if (found := _equal(factor, others)) and _take(search, side, factor, found, "value"):
                if not _equal(norm[2], others) and (found := _equal(addend, others)):
                    _take(search, side, addend, found, "value")
                break


def _equal(weight: Weight, vectors: Sequence[Item]) -> Item | None:
    wanted = as_reals(weight.array.values())
    limit = _EQUAL * np.abs(wanted).sum()
    known = (item for item in vectors if item.marginals)
    return next(
        (i for i in known if np.abs(max(i.marginals, key=len) - wanted).sum() <= limit), None
    )


def take_folded(search: Search, found: Found, folding: Folding) -> None:
    """With the epsilon that fits best, and then the bias that folding gives."""
    side, other = (0, found.b.weight) if folding.side == "a" else (1, found.a.weight)

    def misfit(epsilon: float) -> float:
        pair = _ordered(side, folding.folded_kernel(epsilon), other)
        match = matched(*pair, "value", found.fit.steps)
        return float(np.abs(probe(match.left) - probe(match.right)).sum())

    misfits = {epsilon: misfit(epsilon) for epsilon in EPSILONS}
    epsilon = next((e for e in misfits if misfits[e] <= 2 * min(misfits.values())), EPSILONS[0])
    if not search.take(
        *_ordered(side, folding.folded_kernel(epsilon), other), "value", found.fit.steps
    ):
        return
    bias = folding.folded_bias(epsilon)
    search.release(side, [bias.name])
    if nearest := _nearest(search, side, bias):
        _take(search, side, bias, nearest, "value")
    elif beside := next(_beside(search, 1 - side, other.name, bias.array.size, after=True), None):
        _take(search, side, bias, beside, "neighbours")


def take_by_bias(search: Search, rest: Sequence[Folding]) -> None:
    """A kernel that its values do not give away, such as a zeroed one, lies beside its bias."""
    used = (step for match in search.matches if (step := match.step("batch_norm")))
    epsilon = next((step.get("epsilon") for step in used), 0.0)
    for folding in rest if epsilon else ():
        side = "ab".index(folding.side)
        if not {folding.kernel.name, folding.norm[3].name} <= search.free[side].keys():
            continue
        kernel, bias = folding.folded_kernel(epsilon), folding.folded_bias(epsilon)
        if nearest := _nearest(search, side, bias):
            size = kernel.array.size
            for other in _beside(search, 1 - side, nearest.weight.name, size, after=False):
                if _take(search, side, kernel, other, "neighbours"):
                    search.release(side, [bias.name])
                    _take(search, side, bias, nearest, "value")


def _nearest(search: Search, side: int, bias: Weight) -> Item | None:
    wanted = bias.array.values()
    vectors = [i for i in search.items(1 - side) if i.is_vector and i.array.size == wanted.size]
    take_fingerprints(vectors, search.job)
    errors = {i: np.abs(max(i.marginals, key=len) - wanted).sum() for i in vectors if i.marginals}
    nearest = min(errors, key=errors.__getitem__, default=None)
    return nearest if nearest and errors[nearest] <= _NEAR_BIAS * np.abs(wanted).sum() else None


def _beside(search: Search, side: int, name: str, size: int, *, after: bool) -> Iterator[Item]:
    """Free tensors of that size in its module or, where names have none, stored next to it."""
    if module := module_of(name):
        names = [each for each in search.free[side] if module_of(each) == module]
    else:
        stored = pairwise(search.stocks[side].weights)
        names = [each[after] for each in stored if each[not after] == name]
    items = (search.free[side].get(each) for each in names if each != name)
    return (item for item in items if item and item.array.size == size)


def _take(search: Search, side: int, mine: Weight, other: Item, how: How) -> bool:
    items = Item(mine, mine.array), other
    take_fingerprints(items, search.job)
    a, b = items[::-1] if side else items
    fit = best_fit(a, b)
    steps = fit.steps if fit.score >= 0 else next(arrangements(a.array.shape, b.array.shape), ())
    return search.take(a.weight, b.weight, how, steps)


def _ordered(side: int, mine: Weight, theirs: Weight) -> tuple[Weight, Weight]:
    return (theirs, mine) if side else (mine, theirs)
