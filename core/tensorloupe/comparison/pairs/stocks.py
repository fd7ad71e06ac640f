"""One side of a comparison: its model, and the weights that it has on offer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.vocabulary import Bookkeeping
from tensorloupe.anatomy.stored_weights import StoredWeights
from tensorloupe.anatomy.transforms import Which
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.snapshot import Snapshot


@dataclass(frozen=True, eq=False)
class Stock:
    which: Which
    model: Model
    snapshot: Snapshot
    """The model's, or the part of it that the user chose."""
    weights: Mapping[str, Weight]
    deferred: Mapping[str, Weight] = field(default_factory=dict)
    """The quantized weights whose entries are still in `weights` as they are stored, by the name
    of each entry."""

    def bookkeeping(self, name: str) -> Bookkeeping | None:
        return None if self.weights[name].obstacle else self.model.bookkeeping_of(name)

    def plain_names(self) -> dict[str, str]:
        if isinstance(self.weights, StoredWeights):
            return dict(zip(self.weights, self.weights, strict=True))
        return {name: weight.plain_name for name, weight in self.weights.items()}

    def with_weights(self, made: Sequence[Weight]) -> "Stock":
        """With each of these in place of the entries that it is made of."""
        if not made:
            return self
        own = {weight.name: weight for weight in made}
        used = {name for weight in made for name in weight.companions}.difference(own)
        weights = {n: own.get(n) or self.weights[n] for n in self.weights if n not in used} | own
        deferred = {n: each for n, each in self.deferred.items() if n not in used and n not in own}
        return replace(self, weights=weights, deferred=deferred)


def as_stored(which: Which, model: Model) -> Stock:
    return Stock(which, model, model.snapshot, model.stored)
