"""Working on one step of whatever is a live process. Nothing of the transport loads otherwise."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TypeVar

from tensorloupe.engine.job import Job
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.arrays.memory import stilled
from tensorloupe.tensor.snapshot import Snapshot, Trait

_T = TypeVar("_T")


@contextmanager
def of_one_step(snapshots: Sequence[Snapshot]) -> Iterator[Sequence[Snapshot]]:
    """A small process is copied, and a large one waits until the block ends. Two are brought to
    the same step. Where that fails, the snapshots' late findings say so."""
    snapshots = _with_tensors_copied(snapshots)
    if not any(Trait.LIVE in snapshot.traits for snapshot in snapshots):
        yield snapshots
        return
    from tensorloupe.live.wire.moments import Moment

    with closing(Moment()) as moment:
        yield moment.take(snapshots, Job())


def kept(snapshot: Snapshot) -> Snapshot:
    """A live one's present step, in memory."""
    if Trait.LIVE not in snapshot.traits:
        return snapshot.borrowed()
    from tensorloupe.live.wire.moments import Moment

    with closing(Moment()) as moment:
        (taken,) = moment.take([snapshot], Job(), room=math.inf, insist=True)
    if findings := taken.late_findings():
        raise Error(findings[0].message)
    name = f"step {taken.metadata['step']:,} of {taken.name}"
    return Snapshot(
        name,
        "memory",
        _stilled(taken).entries,
        taken.metadata,
        taken.findings,
        traits=Trait.IN_MEMORY,
    )


def within_one_step(
    work: Callable[[], _T], arrays: Sequence[LazyArray], agree: Callable[[_T], bool] | None = None
) -> _T:
    """Raises `Error` if the arrays cannot be had at one step, unless the result says they agree."""
    if not any(array.backing.moving for array in arrays):
        return work()
    from tensorloupe.live.wire import moments

    return moments.within_one_step(work, arrays, agree)


def _with_tensors_copied(snapshots: Sequence[Snapshot]) -> Sequence[Snapshot]:
    """Of a mapping that a program has filled with live tensors."""
    mappings = [snapshot for snapshot in snapshots if Trait.IN_MEMORY in snapshot.traits]
    arrays = [e.array for s in mappings for e in s.entries.values() if e.array.backing.moving]
    if not arrays:
        return snapshots
    return within_one_step(lambda: [_stilled(s) if s in mappings else s for s in snapshots], arrays)


def _stilled(snapshot: Snapshot) -> Snapshot:
    entries = {
        name: e if isinstance(e.array, Unreadable) else replace(e, array=stilled(e.array))
        for name, e in snapshot.entries.items()
    }
    return replace(snapshot, entries=entries)
