"""Pairing a layer and its BatchNorm with the one layer that the other side has folded them into."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice, pairwise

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
from tensorloupe.tensor.dtypes import Array, as_reals

_NEAR_BIAS = 0.1
_SAME_BIAS = 0.01
_BIAS_WITHIN = 4
_FEW_LEVELS = 16
_EQUAL = 5e-7
"""A few roundings of float32."""


def folded_kernels(search: Search, side: int) -> dict[Item, Folding]:
    """What the free layers of a side would be when folded, if the other side has no BatchNorm."""
    if any(is_variance(name) for name in search.stocks[1 - side].weights):
        return {}
    stock, free = search.stocks[side], [item.weight for item in search.items(side)]
    widely = search.stocks[1 - side].model.is_for_device
    kernels = (
        (f.folded_kernel(EPSILONS[0]), f)
        for f in foldings(free, stock.weights, stock.which, widely=widely)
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


def told_by_bias(search: Search, found: Found, foldings: Sequence[Folding]) -> Folding | None:
    """In a coarse kernel, one BatchNorm's factors look like another's. A device's graph lists a
    kernel's bias after it, and that is stored finely. `foldings` are those of the kernel."""
    side = "ab".index(foldings[0].side) if foldings else 0
    graph, other = search.stocks[1 - side], (found.b, found.a)[side].weight
    if not (foldings and graph.model.is_for_device and other.allowance):
        return None
    size = foldings[0].norm[0].array.size
    later = islice(dropwhile(lambda name: name != other.name, graph.weights), 1, _BIAS_WITHIN)
    bias = next((search.free[1 - side][n] for n in later if n in search.free[1 - side]), None)
    if not (bias and bias.array.size == size and bias.is_vector):
        return None
    take_fingerprints([bias], search.job)
    if not bias.marginals:
        return None
    theirs = max(bias.marginals, key=len)
    errors = [np.abs(f.folded_bias(EPSILONS[0]).array.values() - theirs).sum() for f in foldings]
    best = foldings[errors.index(min(errors))]
    is_near = min(errors) < _SAME_BIAS * np.abs(theirs).sum()
    return best if is_near and not best.is_even else None


def take_untrained(search: Search, found: Found, foldings: Sequence[Folding]) -> bool:
    """A BatchNorm as it starts out scales all channels alike, so no likeness shows that it was
    folded in, or which one it was. `foldings` are those of the kernel that was found."""
    if not (even := [each for each in foldings if each.is_even]):
        return False
    free = search.free["ab".index(even[0].side)]
    folding = next((each for each in even if each.norm[3].name in free), even[0])
    if min(_misfits(search, found, folding).values()) > _misfit(found, folding, folding.kernel):
        return False
    take_folded(search, found, folding)
    return True


def take_folded(search: Search, found: Found, folding: Folding) -> None:
    """With the epsilon that fits best, and then the bias that folding gives."""
    side, other = (0, found.b.weight) if folding.side == "a" else (1, found.a.weight)
    if other.array.dtype == np.float32 and not other.allowance and _are_halves(probe(other.array)):
        folding = folding._replace(in_16_bits=True)
    misfits, slack = _misfits(search, found, folding), 1.05 if _is_coarse(other) else 2
    # A kernel that is wrong fits all of them alike, and then has the one that the others have.
    used = Counter(step.get("epsilon") for m in search.matches if (step := m.step("batch_norm")))
    is_telling = max(misfits.values()) > slack * min(misfits.values())
    tried = list(misfits) if is_telling else sorted(misfits, key=lambda e: -used[e])
    epsilon = next((e for e in tried if misfits[e] <= slack * min(misfits.values())), EPSILONS[0])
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


def _misfits(search: Search, found: Found, folding: Folding) -> dict[float, float]:
    side = "ab".index(folding.side)
    misfits = {e: _misfit(found, folding, folding.folded_kernel(e)) for e in EPSILONS}
    is_coarse = _is_coarse((found.b, found.a)[side].weight)
    if is_coarse and (bias := _nearest(search, side, folding.folded_bias(EPSILONS[0]))):
        theirs, coding = probe(bias.array), bias.weight.allowance
        steps = probe(coding.steps) if coding else 0.0
        for epsilon in EPSILONS:
            errors = np.abs(probe(folding.folded_bias(epsilon).array) - theirs)
            misfits[epsilon] += float(np.maximum(errors - steps / 2, 0).sum())
    return misfits


def _misfit(found: Found, folding: Folding, kernel: Weight) -> float:
    """Where rounding is larger than what epsilon does, only the errors beyond it tell."""
    side, other = (0, found.b.weight) if folding.side == "a" else (1, found.a.weight)
    match = matched(*_ordered(side, kernel, other), "value", found.fit.steps)
    mine, steps = probe(match.left), np.zeros(1)
    if other.allowance and match.allowances:
        steps = probe(match.allowances[0 if side else -1].steps)
    elif _is_coarse(other):
        steps = np.abs(np.spacing(mine.astype(np.float16))).astype(np.float64)
    return float(np.maximum(np.abs(mine - probe(match.right)) - steps / 2, 0).sum())


def _is_coarse(weight: Weight) -> bool:
    return bool(weight.allowance) or weight.array.dtype == np.float16


def _are_halves(values: Array) -> bool:
    return len(np.unique(values)) > _FEW_LEVELS and bool(
        (values.astype(np.float16) == values).all()
    )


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
