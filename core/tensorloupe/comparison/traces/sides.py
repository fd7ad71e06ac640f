"""Whether two sources are compared as runs of a model."""

from tensorloupe.tensor.snapshot import Snapshot


def as_traces(a: Snapshot, b: Snapshot) -> tuple[Snapshot, Snapshot] | None:
    return (a, b) if a.trace and b.trace else None
