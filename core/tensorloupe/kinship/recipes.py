"""Merges: models whose update from the base is a sum of the others' updates.

Of models that depend on each other so, the merge is the one that needs no negative coefficient.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.names.vocabulary import Role
from tensorloupe.kinship.relations import rounding_error
from tensorloupe.kinship.slots import Slot
from tensorloupe.kinship.sums import Sums
from tensorloupe.tensor.dtypes import Array

_LINEAR = 0.1
"""A recipe may leave this share of an update, beside rounding, and count as the whole truth."""
_LOOSE = 0.9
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


def recipes_among(sums: Sums, tuned: Sequence[int]) -> list[Recipe]:
    """Each in terms of models that are no merges themselves, as far as that goes."""
    if len(tuned) < 2:
        return []
    fitter = _Fitter(sums.where(np.asarray(sums.has[:, [0, *tuned]].all(1))), tuned)
    roots, found = list(tuned), []
    while claims := [r for n in roots if (r := fitter.claim(n, [m for m in roots if m != n]))]:
        found.append(min(claims, key=fitter.doubt))
        roots.remove(found[-1].model)
    plain = ((first, fitter.claim(first.model, roots)) for first in found)
    best = (again if again and _grade(again) <= _grade(first) else first for first, again in plain)
    return sorted(best, key=lambda recipe: recipe.model)


def _grade(recipe: Recipe) -> int:
    return 0 if recipe.is_exact else 1 if recipe.is_exact_by_block else 2


class _Fitter:
    def __init__(self, sums: Sums, tuned: Sequence[int]) -> None:
        blocks = [block_of(slot) for slot in sums.slots]
        self._blocks = list(dict.fromkeys(blocks))
        places = {block: at for at, block in enumerate(self._blocks)}
        at, count = np.array([places[block] for block in blocks], int), sums.has.shape[1]
        self._products = np.zeros((len(places), count, count))
        np.add.at(self._products, at, sums.products())
        self._whole = self._products.sum(0)
        self._noise = np.zeros(count)
        for n in tuned:
            errors = np.array([rounding_error(slot.held[n]) for slot in sums.slots])
            self._noise[n] = ((sums.gaps[:, 0, n] > 0) * errors**2 * sums.squares[:, n]).sum()

    def doubt(self, recipe: Recipe) -> tuple[int, float, float, int]:
        """Half a fine-tune is a merge, sooner than twice a merge is. Of copies, the coarser is."""
        if not recipe.is_exact:
            return _grade(recipe), recipe.residual_by_block, 0.0, 0
        stretch = round(max(1.0, float(recipe.coefficients.max())), 1)
        return 0, stretch - recipe.is_copy, -self._noise[recipe.model], -recipe.model

    def claim(self, model: int, others: Sequence[int]) -> Recipe | None:
        size, noise = self._whole[model, model], self._noise[model]
        if not (others and size > 0):
            return None
        coefficients, left = _fit(self._whole, model, others)
        fits = [_fit(each, model, others) for each in self._products]
        left_by_block = sum(rest for _, rest in fits)
        allowed = min(noise + _LINEAR**2 * size, _LOOSE**2 * size)
        varies = left_by_block < left / 2 and left - left_by_block > (2 * _NEGLIGIBLE) ** 2 * size
        by_block = {
            block: fit[0]
            for block, fit, own in zip(self._blocks, fits, self._products, strict=True)
            if varies and own[others, others].any()
        }
        recipe = Recipe(
            model,
            coefficients,
            float(np.sqrt(left / size)),
            left <= allowed and not varies,
            by_block,
            float(np.sqrt(left_by_block / size)),
            left_by_block <= allowed,
        )
        if recipe.is_exact_by_block:
            return recipe if recipe.parents and not self._is_chance(recipe) else None
        return recipe if recipe.residual < _LOOSE and self._collides(recipe) else None

    def _is_chance(self, recipe: Recipe) -> bool:
        """Where rounding is most of an update, any likeness would pass for all that is left."""
        return recipe.residual_by_block > 0.5 and not (recipe.is_copy or self._collides(recipe))

    def _collides(self, recipe: Recipe) -> bool:
        """Fine-tunes that are merely alike all predict each other. But once a merge is known, more
        of one parent means less of the other."""
        parents = [n for n in recipe.parents if recipe.coefficients[n] > 5 * _NEGLIGIBLE]
        if len(parents) < 2:
            return False
        chosen = [*parents, recipe.model]
        precision = np.linalg.pinv(_unit(self._whole[np.ix_(chosen, chosen)])[0])
        partial = -_unit(precision)[0][:-1, :-1]
        return bool(
            partial[~np.eye(len(parents), dtype=bool)].max() < _COLLIDING / (len(parents) - 1)
        )


def _unit(products: Array) -> tuple[Array, Array]:
    norms = np.sqrt(np.diagonal(products).clip(np.finfo(np.float64).tiny))
    return products / norms[:, None] / norms, norms


def _fit(products: Array, model: int, others: Sequence[int]) -> tuple[Array, float]:
    """Least squares with no negative coefficient, and the square of what is left."""
    coefficients = np.zeros(len(products))
    chosen = [n for n in others if products[n, n] > 0]
    while chosen:
        unit, norms = _unit(products[np.ix_(chosen, chosen)])
        solved = np.linalg.lstsq(unit, products[chosen, model] / norms, rcond=1e-12)[0]
        if solved.min() >= 0:
            coefficients[chosen] = solved / norms
            break
        del chosen[int(solved.argmin())]
    return coefficients, max(float(products[model, model] - coefficients @ products[model]), 0.0)
