"""Deciding which tensor of B belongs to which of A."""

from dataclasses import dataclass

from tensorloupe.tensor.lazy import LazyArray
from tensorloupe.tensor.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Match:
    """Two tensors that belong together, by name and as the arrays to compare."""

    a: str
    b: str
    left: LazyArray
    right: LazyArray


@dataclass(frozen=True, eq=False)
class Pairing:
    a: Snapshot
    b: Snapshot
    matches: tuple[Match, ...]
    only_a: tuple[str, ...]
    only_b: tuple[str, ...]


def pair_by_name(a: Snapshot, b: Snapshot) -> Pairing:
    matches = tuple(
        Match(name, name, entry.array, b.entries[name].array)
        for name, entry in a.entries.items()
        if name in b.entries
    )
    only_a = tuple(name for name in a.entries if name not in b.entries)
    only_b = tuple(name for name in b.entries if name not in a.entries)
    return Pairing(a, b, matches, only_a, only_b)
