"""Merges: models whose update from the base is a sum of the others' updates.

Of models that depend on each other so, the merge is the one that needs no negative coefficient.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.names.vocabulary import Role
from tensorloupe.engine.job import Job
from tensorloupe.kinship.fine_values import fine_products, is_thinned
from tensorloupe.kinship.relations import rounding_error
from tensorloupe.kinship.slots import Slot
from tensorloupe.kinship.sums import Sums
from tensorloupe.tensor.dtypes import Array

_LINEAR = 0.03
"""A recipe may leave this share of an update, beside rounding, and count as the whole truth."""
_ROUNDINGS = 3
"""A merge that is computed in its stored type is rounded several times."""
_LOOSE = 0.9
_CHANCE = 0.5
_FLOAT64 = 1e-14
_FINER = 1 / 16
_NEARER = 0.03
_EQUAL = 1e-3
_ALIKE, _KEPT = 0.4, 0.8
_NEGLIGIBLE = 0.02
_COLLIDING = -0.1
_ATTENTION = (Role.QUERY, Role.KEY, Role.VALUE, Role.QUERY_KEY_VALUE, Role.OUTPUT)
_FEED_FORWARD = (Role.GATE, Role.UP, Role.GATE_UP, Role.DOWN, Role.ROUTER)


class Block(NamedTuple):
    """What a merge gives coefficients of its own."""

    layer: int | None
    kind: str
    """`attention`, `feed-forward` or `other`; outside the layers, a weight's name."""


@dataclass(frozen=True, eq=False)
class Recipe:
    model: int
    coefficients: Array
    residual: float
    """The share of the update's norm that they leave."""
    is_exact: bool
    """Whether rounding explains that."""
    by_block: dict[Block, Array]
    """Only if they vary, and explain more so."""
    residual_by_block: float
    is_exact_by_block: bool
    is_strained: bool
    """A negative coefficient would fit far better, so it is rather a parent."""

    @property
    def parents(self) -> list[int]:
        largest = np.max([self.coefficients, *self.by_block.values()], 0)
        return [int(n) for n in np.flatnonzero(largest > _NEGLIGIBLE)]

    @property
    def is_copy(self) -> bool:
        """It is one other model again, perhaps quantized, and no merge."""
        whole = abs(self.coefficients.max() - 1) < _NEGLIGIBLE
        return self.is_exact and whole and len(self.parents) == 1


def block_of(slot: Slot) -> Block:
    layer, role = slot.part.layer, slot.part.role
    if layer is None:
        return Block(None, slot.name)
    kind = (
        "attention" if role in _ATTENTION else "feed-forward" if role in _FEED_FORWARD else "other"
    )
    return Block(layer, kind)


def recipes_among(sums: Sums, tuned: Sequence[int], job: Job) -> list[Recipe]:
    """Each in terms of models that are no merges themselves, as far as that goes."""
    if len(tuned) < 2:
        return []
    fitter = _Fitter(sums.where(np.asarray(sums.has[:, [0, *tuned]].all(1))), tuned, job)
    roots, found = list(tuned), []
    while claims := [r for n in roots if (r := fitter.claim(n, [m for m in roots if m != n]))]:
        found.append(min(claims, key=fitter.doubt))
        roots.remove(found[-1].model)
    plain = ((first, fitter.claim(first.model, roots)) for first in found)
    best = (again if again and _grade(again) <= _grade(first) else first for first, again in plain)
    return sorted(best, key=lambda recipe: recipe.model)


def _grade(recipe: Recipe) -> int:
    return 0 if recipe.is_exact else 1 if recipe.is_exact_by_block else 2


class _Evidence(NamedTuple):
    products: Array
    """Of the updates, by block."""
    noise: Array
    """By model: the square that rounding may have added."""


class _Fitter:
    def __init__(self, sums: Sums, tuned: Sequence[int], job: Job) -> None:
        blocks = [block_of(slot) for slot in sums.slots]
        self._blocks = list(dict.fromkeys(blocks))
        places = {block: at for at, block in enumerate(self._blocks)}
        errors = np.zeros(sums.has.shape)
        for n in (0, *tuned):
            errors[:, n] = [rounding_error(slot.held[n]) for slot in sums.slots]
        errors[:, 1:] *= sums.gaps[:, 0, 1:] > 0

        def evidence(products: Array, squares: Array) -> _Evidence:
            by_block = np.zeros((len(places), *products.shape[1:]))
            np.add.at(by_block, np.array([places[block] for block in blocks], int), products)
            return _Evidence(by_block, (errors**2 * squares).sum(0))

        self._is_thinned = cache(partial(is_thinned, sums, job=job))
        self._all = evidence(sums.products(), sums.squares)
        self._whole = self._all.products.sum(0)
        self._coded = {n for s in sums.slots for n, held in s.held.items() if held.is_quantized}
        plain = [] if 0 in self._coded else [n for n in tuned if n not in self._coded]
        blurred = [n for n in plain if self._all.noise[n] > _NEGLIGIBLE**2 * self._whole[n, n]]
        self._fine = evidence(*fine_products(sums, plain, job)) if blurred else None
        self._blurred = set(blurred)

    def doubt(self, recipe: Recipe) -> tuple[int, bool, float, float, int]:
        """Half a fine-tune is a merge, sooner than twice a merge is. Of copies, the coarser is."""
        if not recipe.is_exact:
            return _grade(recipe), recipe.is_strained, recipe.residual_by_block, 0.0, 0
        stretch = round(max(1.0, float(recipe.coefficients.max())), 1)
        noise = self._all.noise[recipe.model] * (recipe.residual > _EQUAL)
        return 0, recipe.is_strained, stretch - recipe.is_copy, -noise, -recipe.model

    def claim(self, model: int, others: Sequence[int]) -> Recipe | None:
        """Quantizations of one model share much of their error, so finer parents come first."""
        noise = self._all.noise
        finer = [n for n in others if n not in self._coded or noise[n] < _FINER * noise[model]]
        if model in self._coded and len(finer) < len(others):
            recipe = self._claim(model, finer)
            if recipe and recipe.is_exact_by_block:
                return recipe
        return self._claim(model, others)

    def _claim(self, model: int, others: Sequence[int]) -> Recipe | None:
        if not (others and self._whole[model, model] > 0):
            return None
        products, noise = self._all
        if self._fine and model in self._blurred and self._fine.products[:, model, model].any():
            products, noise = self._fine
        whole = products.sum(0)
        size = whole[model, model]
        coefficients, left = _fit(whole, model, others)
        fits = [_fit(each, model, others) for each in products]
        left_by_block = sum(rest for _, rest in fits)
        allowed = self._allowed(model, coefficients, size, noise)
        varies = left_by_block < left / 2 and left - left_by_block > (2 * _NEGLIGIBLE) ** 2 * size
        by_block = {
            block: fit[0]
            for block, fit, own in zip(self._blocks, fits, products, strict=True)
            if varies and own[others, others].any()
        }
        # What is told, and must hold too, is what they leave of all the values.
        full = self._whole[model, model]
        rest = _left(self._whole, model, coefficients)
        rest_by_block = sum(
            _left(each, model, fit[0]) if seen[model, model] else _fit(each, model, others)[1]
            for each, seen, fit in zip(self._all.products, products, fits, strict=True)
        )
        most = self._allowed(model, coefficients, full, self._all.noise)
        recipe = Recipe(
            model,
            coefficients,
            float(np.sqrt(rest / full)),
            left <= allowed and rest <= most and not varies,
            by_block,
            float(np.sqrt(rest_by_block / full)),
            left_by_block <= allowed and rest_by_block <= most,
            _fit(whole, model, others, signed=True)[1] < left / 2 - _EQUAL**2 * size,
        )
        is_rounding = left_by_block <= allowed - (_LINEAR**2 - _EQUAL**2) * size
        if not is_rounding and _is_step(whole, recipe):
            return None
        if recipe.is_exact_by_block:
            is_close = left_by_block < _CHANCE**2 * size or recipe.is_copy
            # Where rounding is most of an update, any likeness would pass for all that is left.
            return recipe if recipe.parents and (is_close or _collides(whole, recipe)) else None
        if recipe.residual >= _LOOSE or len(parents := tuple(_chief_parents(recipe))) < 2:
            return None
        cosines = _unit(whole)[0]
        apart = np.mean([cosines[pair] for pair in combinations(parents, 2)])
        is_between = cosines[model, list(parents)].mean() > apart + _NEARER
        may_be_thinned = is_between and self._coded.isdisjoint((0, model, *parents))
        is_merge = _collides(whole, recipe) or (may_be_thinned and self._is_thinned(model, parents))
        return recipe if is_merge else None

    def _allowed(self, model: int, coefficients: Array, size: float, noise: Array) -> float:
        """The parents too may have been rounded after the merge, as finely as it was."""
        shares = np.array([1 - coefficients.sum(), *coefficients[1:]])
        rounding = _ROUNDINGS * noise[model] + shares**2 @ np.minimum(noise, noise[model])
        return float(min(rounding + _LINEAR**2 * size, _LOOSE**2 * size))


def _chief_parents(recipe: Recipe) -> list[int]:
    return [n for n in recipe.parents if recipe.coefficients[n] > 5 * _NEGLIGIBLE]


def _collides(products: Array, recipe: Recipe) -> bool:
    """Fine-tunes that are merely alike all predict each other. But once a merge is known, more of
    one parent means less of the other."""
    if len(parents := _chief_parents(recipe)) < 2:
        return False
    chosen = [*parents, recipe.model]
    precision = np.linalg.pinv(_unit(products[np.ix_(chosen, chosen)])[0])
    given = -_unit(precision)[0][:-1, :-1]
    return bool(given[~np.eye(len(parents), dtype=bool)].max() < _COLLIDING / (len(parents) - 1))


def _is_step(products: Array, recipe: Recipe) -> bool:
    """Steps of a run lie between their neighbours too. Each keeps the update before it."""
    chosen = sorted([*_chief_parents(recipe), recipe.model], key=lambda n: products[n, n])
    is_alike = len(chosen) > 2 and _unit(products)[0][chosen[0], chosen[-1]] > _ALIKE
    return is_alike and all(products[a, b] > _KEPT * products[a, a] for a, b in pairwise(chosen))


def _unit(products: Array) -> tuple[Array, Array]:
    norms = np.sqrt(np.diagonal(products).clip(np.finfo(np.float64).tiny))
    return products / norms[:, None] / norms, norms


def _left(products: Array, model: int, coefficients: Array) -> float:
    signs = np.eye(len(products))[model] - coefficients
    left = float(signs @ products @ signs)
    return left if left > _FLOAT64 * products[model, model] else 0.0


def _fit(
    products: Array, model: int, others: Sequence[int], *, signed: bool = False
) -> tuple[Array, float]:
    """Least squares, not negative unless `signed`, and the square of what is left."""
    coefficients = np.zeros(len(products))
    chosen = [n for n in others if products[n, n] > 0]
    while chosen:
        unit, norms = _unit(products[np.ix_(chosen, chosen)])
        solved = np.linalg.lstsq(unit, products[chosen, model] / norms, rcond=1e-12)[0]
        if signed or solved.min() >= 0:
            coefficients[chosen] = solved / norms
            break
        del chosen[int(solved.argmin())]
    return coefficients, _left(products, model, coefficients)
