"""Every stored tensor as if it were a weight, with nothing decoded."""

from collections.abc import Iterator, Mapping

from tensorloupe.anatomy.adapters.arrays import with_merge_told
from tensorloupe.anatomy.weight import Weight
from tensorloupe.engine.cache.origins import Origins
from tensorloupe.tensor.snapshot import Snapshot, Trait


class StoredWeights(Mapping[str, Weight]):
    """Each is made whenever it is asked for, so a large model keeps no second object for each."""

    def __init__(self, snapshot: Snapshot, origins: Origins) -> None:
        self._entries, self.origins = snapshot.entries, origins
        self.may_be_clamped = Trait.GRAPH in snapshot.traits

    def __getitem__(self, name: str) -> Weight:
        array, origin = self._entries[name].array, self.origins.of(name)
        return with_merge_told(
            Weight(name, name, array, origin=origin, may_be_clamped=self.may_be_clamped)
        )

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
