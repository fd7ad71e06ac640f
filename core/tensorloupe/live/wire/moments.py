"""One step's values of a process, or the same step's of two."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import TypeVar

from tensorloupe.engine.job import Job
from tensorloupe.live.wire import protocol
from tensorloupe.live.wire.client import Unreachable
from tensorloupe.live.wire.holds import Claim, Holding, are_alike
from tensorloupe.live.wire.reads import Reading
from tensorloupe.live.wire.snapshots import LiveSnapshot, listed
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.snapshot import Snapshot

_T = TypeVar("_T")

ROOM = 400 << 20
"""Up to so many bytes of each process are copied, so that it waits for no measuring."""


class Moment:
    """Its snapshots can still be read once it is let go. If they then mix steps, they say so."""

    def __init__(self) -> None:
        self._holding = Holding()
        self.let_go, self.close = self._holding.let_go, self._holding.close

    @property
    def seconds(self) -> float:
        return self._holding.seconds

    def take(
        self,
        snapshots: Sequence[Snapshot],
        job: Job,
        *,
        room: float | None = None,
        insist: bool = False,
    ) -> list[Snapshot]:
        """Once. The live ones are listed anew, and narrowed as they were.

        With `insist`, a step that cannot be had is an `Error`, and not a finding.
        """
        live = {at: s for at, s in enumerate(snapshots) if isinstance(s, LiveSnapshot)}
        readings = [
            Reading(s.reading.client, s.reading.part, insists=insist) for s in live.values()
        ]
        _hold(readings, self._holding, job, insist=insist)
        for reading in readings if insist else ():
            if reading.holder is None:
                raise Unreachable(f"No step of {reading.name} can be kept: it is stuck inside one.")
        live = {at: _anew(s, r) for (at, s), r in zip(live.items(), readings, strict=True)}
        room = ROOM if room is None else room
        if room and all(_size(snapshot) <= room for snapshot in live.values()):
            for snapshot in live.values():
                _copy(snapshot, job)
            self.close()
        return [live.get(at, snapshot) for at, snapshot in enumerate(snapshots)]


def _hold(readings: Sequence[Reading], holding: Holding, job: Job, **terms: bool) -> None:
    claims = [Claim(reading.client, reading.part) for reading in readings]
    holding.take(claims, job, **terms)
    for reading, claim in zip(readings, claims, strict=True):
        reading.follow(claim)
    _pair(readings)


def _pair(readings: Sequence[Reading]) -> None:
    if are_alike([reading.part for reading in readings]):
        readings[1].other = readings[0]


def _anew(snapshot: LiveSnapshot, reading: Reading) -> LiveSnapshot:
    now = listed(reading, wait=True)
    entries = now.entries
    if snapshot.stored_names or snapshot.entries.keys() != snapshot.reading.names:
        stored = {name: snapshot.stored_names.get(name, name) for name in snapshot.entries}
        entries = {name: entries[whole] for name, whole in stored.items() if whole in entries}
    return replace(
        snapshot, entries=entries, metadata=now.metadata, reading=reading, owns_files=False
    )


def _size(snapshot: Snapshot) -> int:
    return sum(entry.array.size * entry.array.dtype.itemsize for entry in snapshot.entries.values())


def _copy(snapshot: LiveSnapshot, job: Job) -> None:
    for name, entry in snapshot.entries.items():
        job.check()
        if not isinstance(entry.array, Unreadable):
            values = entry.array.values()
            values.flags.writeable = False
            snapshot.reading.copies[snapshot.stored_names.get(name, name)] = values


def _readings_of(arrays: Sequence[LazyArray]) -> list[Reading]:
    keys = (array.backing.key for array in arrays if array.backing.moving)
    return list(dict.fromkeys(key[0] for key in keys if isinstance(key, tuple)))


@contextmanager
def holding_still(array: LazyArray) -> Iterator[None]:
    """While an array is read that takes more than one request. It waits for no step's end."""
    if array.size * array.dtype.itemsize <= protocol.READ_BYTES:
        yield
        return
    (reading,) = _readings_of([array])
    with reading.turn, closing(Holding()) as holding:
        try:
            _hold([reading], holding, Job(), anywhere=True)
            yield
        finally:
            reading.holder = reading.kept_step = None


def within_one_step(
    work: Callable[[], _T], arrays: Sequence[LazyArray], agree: Callable[[_T], bool] | None
) -> _T:
    """The ways that cost the process least come first: most small reads meet no step at all.

    Where `agree` holds of the result, it does not matter that two sides were of different steps.
    """
    readings = _readings_of(arrays)
    is_small = all(a.size * a.dtype.itemsize <= protocol.READ_BYTES for a in arrays)
    ways: list[bool | None] = [None] * is_small + [True] * (len(arrays) == 1) + [False]
    with ExitStack() as stack:
        for reading in sorted(readings, key=id):
            stack.enter_context(reading.turn)
            stack.callback(reading.start_afresh)
        for anywhere in ways:
            for reading in readings:
                reading.start_afresh()
            _pair(readings)
            with closing(Holding()) as holding:
                if anywhere is not None:
                    _hold(readings, holding, Job(), anywhere=anywhere)
                result = work()
            findings = [finding for reading in readings for finding in reading.findings()]
            if not findings or (agree and agree(result)):
                return result
    raise Error(findings[0].message)
