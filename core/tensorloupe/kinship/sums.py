"""The one pass over all models, and the figures that follow from its sums."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorloupe.comparison.pairs.importance import Importance, distances
from tensorloupe.engine.cache.origins import derived
from tensorloupe.engine.job import Job
from tensorloupe.kinship.slots import Slot
from tensorloupe.measure.difference.distances import DistancesFold
from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Array

Losses = dict[int, list[tuple[str, str]]]
"""By model: each weight that it had to do without, and why. No reason means NaN or Inf."""


@dataclass(frozen=True, eq=False)
class Sums:
    """By slot, and then by model. Where a model lacks a slot, its figures are 0."""

    slots: Sequence[Slot]
    has: Array
    squares: Array
    """‖i‖²."""
    gaps: Array
    """‖j − i‖², by two models."""
    weighted: Array
    """‖j − base‖² and ‖base‖², with each column weighed by its importance."""

    @cached_property
    def sizes(self) -> Array:
        return np.array([slot.size for slot in self.slots], np.float64)

    def where(self, chosen: Iterable[bool] | Array) -> "Sums":
        at = np.flatnonzero(np.fromiter(chosen, bool, len(self.slots)))
        slots = [self.slots[n] for n in at.tolist()]
        return Sums(slots, self.has[at], self.squares[at], self.gaps[at], self.weighted[at])

    def distances(self) -> Array:
        """‖j − i‖ / ‖i‖ over the weights that both have. NaN where that is undefined."""
        both = self.has[:, :, None] & self.has[:, None, :]
        gaps, norms = self.gaps.sum(0), (both * self.squares[:, :, None]).sum(0)
        return np.where(both.any(0) & (gaps == 0), 0.0, _root(gaps, norms))

    def cosines(self) -> Array:
        """Between the updates from the base, over the weights that all three have."""
        every = self.has[:, :1, None] & self.has[:, :, None] & self.has[:, None, :]
        own = (every * self.gaps[:, 0, :, None]).sum(0)
        products = (own + own.T - (every * self.gaps).sum(0)) / 2
        with np.errstate(all="ignore"):
            cosines = products / (np.sqrt(own) * np.sqrt(own.T))
        return np.where(np.isfinite(cosines), cosines.clip(-1, 1), np.nan)

    def products(self) -> Array:
        """For each slot, the inner products of the updates from the base."""
        own = self.gaps[:, 0]
        return np.asarray((own[:, :, None] + own[:, None, :] - self.gaps) / 2)

    def errors(self) -> Array:
        """Each slot's relative distance from the base."""
        ratios = _root(self.gaps[:, 0], self.squares[:, :1])
        return np.where(self.has & self.has[:, :1], np.where(self.gaps[:, 0], ratios, 0.0), np.nan)

    def weighted_errors(self) -> Array:
        """By model: the root mean square of the errors of its matrices' outputs.

        Each matrix counts by its size. A sum of the errors themselves would be ruled by the few
        layers that have huge inputs.
        """
        known = np.array([slot.importance is not None for slot in self.slots], bool)[:, None]
        errors = _root(self.weighted[:, :, 0], self.weighted[:, :, 1])
        counts = np.where(known & self.has & np.isfinite(errors), self.sizes[:, None], 0.0)
        return _root((counts * np.nan_to_num(errors) ** 2).sum(0), counts.sum(0))


def _root(over: Array, under: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(under > 0, np.sqrt(over / under), np.nan)


def measured(
    slots: Sequence[Slot], count: int, importance: Importance | None, job: Job
) -> tuple[Sums, Losses]:
    """A model whose values are lost or not finite leaves that slot, and spoils no other."""
    losses: Losses = {}
    has = np.zeros((len(slots), count), bool)
    sums = Sums(
        slots, has, np.zeros(has.shape), np.zeros((*has.shape, count)), np.zeros((*has.shape, 2))
    )
    for at, (slot, result) in enumerate(
        zip(slots, list(_run(slots, importance, job)), strict=True)
    ):
        if isinstance(result, Error):
            alone = [Slot(slot.name, slot.part, {n: held}) for n, held in slot.held.items()]
            for number, own in zip(list(slot.held), list(_run(alone, None, job)), strict=True):
                if isinstance(own, Error):
                    losses.setdefault(number, []).append((slot.name, str(own)))
                    if len(slot.held) > 1:
                        del slot.held[number]
            (result,) = _run([slot], importance, job)
        if isinstance(result, Error):
            continue
        numbers = np.array(list(slot.held))
        own = np.diagonal(result).copy()
        for number in numbers[~np.isfinite(own)].tolist():
            losses.setdefault(number, []).append((slot.name, ""))
        kept = np.flatnonzero(np.isfinite(own))
        has[at, numbers[kept]], sums.squares[at, numbers[kept]] = True, own[kept]
        sums.gaps[at][np.ix_(numbers[kept], numbers[kept])] = result[np.ix_(kept, kept)]
        np.fill_diagonal(sums.gaps[at], 0)
        if has[at, 0]:
            sums.weighted[at, numbers[kept]] = result[kept, -2:]
    return sums, losses


def _run(slots: Sequence[Slot], importance: Importance | None, job: Job) -> Iterable[Array | Error]:
    folds = [
        DistancesFold([h.array for h in s.held.values()], s.importance) for s in job.paced(slots)
    ]
    origins = [
        derived(
            (s.rows, list(s.held), importance and s.importance and importance.digest),
            *(each.origin for each in s.held.values()),
        )
        for s in slots
    ]
    return distances(folds, origins, job)
