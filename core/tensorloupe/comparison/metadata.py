"""The differences between two snapshots' plain values."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tensorloupe.tensor.snapshot import Plain, Snapshot

Change = Literal["changed", "only in A", "only in B", "same"]


class KeyChange(NamedTuple):
    key: str
    change: Change
    a: Plain
    b: Plain


def compare_metadata(a: Snapshot, b: Snapshot) -> Iterator[KeyChange]:
    """Every key of either side."""
    for key in dict.fromkeys([*a.metadata, *b.metadata]):
        first, second = a.metadata.get(key), b.metadata.get(key)
        change: Change = "same" if _equal(first, second) else "changed"
        if key not in a.metadata or key not in b.metadata:
            change = "only in A" if key in a.metadata else "only in B"
        yield KeyChange(key, change, first, second)


def _equal(a: Plain, b: Plain) -> bool:
    """10000 equals 10000.0 and NaN equals NaN, but true is not 1."""
    if isinstance(a, bool) != isinstance(b, bool):
        return False
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_equal, a, b))
    return a == b or (a != a and b != b)
