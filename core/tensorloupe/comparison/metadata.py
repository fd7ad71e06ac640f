"""The differences between two snapshots' plain values."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tensorloupe.anatomy.settings.settings import Settings
from tensorloupe.comparison.behaviour.settings import shared_settings
from tensorloupe.tensor.snapshot import Plain, Snapshot

Change = Literal["changed", "only in A", "only in B", "same"]


class KeyChange(NamedTuple):
    key: str
    change: Change
    a: Plain
    b: Plain


def compare_metadata(a: Snapshot, b: Snapshot) -> Iterator[KeyChange]:
    """Every key of either side. A setting that GGUF has renamed comes once, as `old → new`."""
    rest_a, rest_b = dict(a.metadata), dict(b.metadata)
    for each in shared_settings(Settings(a), Settings(b)).values():
        if each.a.key != each.b.key and each.a.key in rest_a and each.b.key in rest_b:
            change: Change = "same" if each.agrees else "changed"
            first, second = a.metadata[each.a.key], b.metadata[each.b.key]
            yield KeyChange(f"{each.a.key} → {each.b.key}", change, first, second)
            rest_a.pop(each.a.key, None)
            rest_b.pop(each.b.key, None)
    for key in rest_a | rest_b:
        first, second = a.metadata.get(key), b.metadata.get(key)
        change = "same" if _equal(first, second) else "changed"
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
