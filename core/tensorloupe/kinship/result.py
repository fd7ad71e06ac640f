"""A finished survey."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from tensorloupe.kinship.mixtures import Mixture
from tensorloupe.kinship.recipes import Recipe
from tensorloupe.kinship.relations import Relation
from tensorloupe.kinship.restacking import Origins
from tensorloupe.kinship.slots import Slot
from tensorloupe.kinship.sums import Sums
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Snapshot

K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Member:
    source: str
    snapshot: Snapshot | None
    """None if it could not be opened."""
    relation: Relation | None
    """None if that cannot be told."""
    reason: str = ""
    """Why not, or why it is unrelated."""
    copy_of: int | None = None
    """Another fine-tune that it repeats, perhaps quantized."""
    layers_from: Origins | None = None
    """If its layers were stacked anew."""

    @property
    def nbytes(self) -> int | None:
        """Of its files, or of its tensors if they lie in memory."""
        if self.snapshot is None:
            return None
        arrays = (entry.array.nbytes for entry in self.snapshot.entries.values())
        return sum(file.size for file in self.snapshot.files) or sum(arrays)


class Share(NamedTuple):
    """Some of one model's weights, against the base's."""

    values: int
    bits: float
    """For each value."""
    rel_l2: float
    weighted_rel_l2: float
    """NaN without an importance matrix."""


@dataclass(frozen=True, eq=False)
class Survey:
    members: tuple[Member, ...]
    """The base first."""
    sums: Sums
    recipes: tuple[Recipe, ...]
    findings: tuple[Finding, ...]
    trouble: tuple[str, ...]
    """A sentence for each reason why it is not of everything."""
    is_weighted: bool
    mixtures: tuple[Mixture, ...] = ()

    @cached_property
    def distances(self) -> Array:
        return self.sums.distances()

    @cached_property
    def cosines(self) -> Array:
        return self.sums.cosines()

    @cached_property
    def by_layer(self) -> dict[int, Sums]:
        layers = np.array([-1 if s.part.layer is None else s.part.layer for s in self.sums.slots])
        return {n: self.sums.where(layers == n) for n in sorted(set(layers.tolist()) - {-1})}

    def whole(self, number: int) -> Share | None:
        return self.shares(number, lambda _: True).get(True)

    def shares(self, number: int, key: Callable[[Slot], K | None]) -> dict[K, Share]:
        """`key` sorts the slots that it and the base have, and gives None to leave one out."""
        own = self.sums.where(self.sums.has[:, 0] & self.sums.has[:, number])
        keys = [key(slot) for slot in own.slots]
        found = {}
        for wanted in dict.fromkeys(each for each in keys if each is not None):
            part = own.where(each == wanted for each in keys)
            bits = np.average([slot.held[number].bits for slot in part.slots], weights=part.sizes)
            errors = part.distances()[0, number], part.weighted_errors()[number]
            found[wanted] = Share(int(part.sizes.sum()), float(bits), *map(float, errors))
        return found

    def parents(self, number: int) -> list[int]:
        """In a tree of descent. The base, and what is unrelated to it, have none."""
        member = self.members[number]
        if member.relation in (None, "base", "unrelated"):
            return []
        if member.layers_from:
            return sorted({parent for parent, _ in member.layers_from.values()})
        recipe = next((each for each in self.recipes if each.model == number), None)
        return recipe.parents if recipe else [member.copy_of or 0]
