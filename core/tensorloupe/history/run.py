"""A run on disk: measuring its steps, and then only those that are new or have changed."""

import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tensorloupe.engine.job import Job
from tensorloupe.history.assembly import assemble
from tensorloupe.history.feed import Feed
from tensorloupe.history.figures import History, Step
from tensorloupe.history.saves.local import Opener, Save, is_one_rank
from tensorloupe.history.saves.order import Steps
from tensorloupe.history.saves.search import NoSteps, locate
from tensorloupe.history.step_figures import Figures, Layout, measure_step
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import ClusterFailed, Error, SourceChanged, Unavailable
from tensorloupe.tensor.snapshot import Snapshot

REMOTE_POLL_SECONDS = 30.0


@dataclass(frozen=True, slots=True)
class _Record:
    save: Save
    stamp: Hashable
    step: Step
    figures: Figures | None
    against: Hashable
    """The stamp of the step that its change was measured against."""
    is_guessed: bool

    @property
    def is_whole(self) -> bool:
        return self.figures is not None and not self.figures.problem


class Run(Feed):
    """At most two checkpoints are open, and none between calls."""

    poll_seconds = 2.0

    def __init__(
        self, sources: Sequence[str | Source], opener: Opener, filters: Sequence[str] = ()
    ) -> None:
        self._sources = tuple(map(Source.of, sources))
        self._opener, self._filters = opener, tuple(filters)
        if any(each.is_url and not each.address.startswith("ssh:") for each in self._sources):
            self.poll_seconds = REMOTE_POLL_SECONDS
        self._records: dict[int, _Record] = {}
        self._stored: dict[Path, tuple[Hashable, dict[str, int]]] = {}
        self._notes: list[str] = []
        self._rank_note = ""
        self._held: tuple[int, Snapshot] | None = None
        super().__init__()

    def _catch_up(self, job: Job) -> Iterator[bool]:
        """Pauses before each step that it measures, so that a look at the steps reads no values."""
        self._take_stock()
        before: _Record | None = None
        left = sum(record.step.pending for record in self._records.values())
        try:
            for number, record in sorted(self._records.items()):
                if record.step.pending or self._has_new_neighbour(record, before):
                    yield True
                    left -= record.step.pending
                    record = self._records[number] = self._measure(record, before, left, job)
                    self._is_stale = True
                # The change after a step that was cut off is measured from the last whole one.
                if record.figures and (record.is_whole or not (before and before.is_whole)):
                    before = record
        finally:
            self._hold(None)

    def _take_stock(self) -> None:
        try:
            found = locate(self._sources, self._stored_steps)
        except Error as error:
            if isinstance(error, Unavailable) and self._records:
                return  # The next look may get through.
            is_emptied = isinstance(error, NoSteps) or not os.path.lexists(self._sources[0].place)
            if not (self._records and is_emptied):
                raise
            found = Steps()
        stamps = {number: save.stamp() for number, save in found.saves.items()}
        present = {(found.saves[number].path, stamp) for number, stamp in stamps.items()}
        records = {}
        for number, old in self._records.items():
            if stamps.get(number) is not None:
                if (old.save, old.stamp) == (found.saves[number], stamps[number]):
                    records[number] = old
            elif number in stamps or not (old.is_guessed or (old.save.path, old.stamp) in present):
                records[number] = _lost(old)
        for number, save in found.saves.items():
            step = Step(number, save.label, str(save.location), pending=True)
            fresh = _Record(save, stamps[number], step, None, None, number in found.guessed)
            records.setdefault(number, fresh)
        is_same = records.keys() == self._records.keys() and found.notes == self._notes
        self._is_stale |= not (is_same and all(r is self._records[n] for n, r in records.items()))
        self._records, self._notes = records, found.notes

    def _stored_steps(self, save: Save) -> dict[str, int]:
        stamp = save.stamp()
        if save.path not in self._stored or stamp not in (self._stored[save.path][0], None):
            self._stored[save.path] = stamp, {}
            with suppress(Error):
                self._stored[save.path] = stamp, save.stored_steps(self._opener)
        return self._stored[save.path][1]

    @staticmethod
    def _has_new_neighbour(record: _Record, before: _Record | None) -> bool:
        is_there = record.figures is not None and record.step.source is not None
        return is_there and record.against != (before and before.stamp)

    def _measure(self, record: _Record, before: _Record | None, left: int, job: Job) -> _Record:
        number, save = record.step.number, record.save
        record = replace(record, against=before and before.stamp, figures=None)
        source, now = save.location, None
        try:
            source = save.source()
            now = self._opener(source).matching(self._filters)
            if not save.name.fields and save.stamp() != record.stamp:  # It is another step now.
                raise SourceChanged(f"{save.path} was overwritten before it could be measured.")
            for file in now.files if left else ():
                file.expect_rereading()  # For the next step's change.
            earlier = self._reopen(before)
            size = sum(entry.array.size for entry in now.entries.values())
            job.total = job.done + size * (1 + (earlier is not None) + 2 * left)
            usual = before.figures.layout if before and before.figures else None
            figures = _measure_despite_changes(now, earlier, usual, job)
        except BaseException as error:
            if now is not None:
                now.close()
            if isinstance(error, ClusterFailed | Unavailable) or not isinstance(error, Error):
                raise
            return replace(record, step=Step(number, save.label, str(source), str(error)))
        self._hold((number, now))
        if not self._rank_note and is_one_rank(source, save.path):
            self._rank_note = f"Each step holds several ranks. The first is shown, as in {source}."
        step = Step(number, save.label, str(source), figures.problem)
        return replace(record, step=step, figures=figures)

    def _reopen(self, record: _Record | None) -> Snapshot | None:
        """The values that a record was measured from, if they are still there."""
        if record is None:
            return None
        if self._held is None or self._held[0] != record.step.number:
            self._hold(None)
            if record.step.source is not None and record.save.stamp() == record.stamp:
                with suppress(Error):
                    self._held = record.step.number, self._opener(record.save.source())
        return self._held[1] if self._held else None

    def _hold(self, held: tuple[int, Snapshot] | None) -> None:
        if self._held:
            self._held[1].close()
        self._held = held

    def _assembled(self) -> History:
        sources, records = self._sources, [record for _, record in sorted(self._records.items())]
        name = str(sources[0]) if len(sources) == 1 else f"{len(sources):,} checkpoints"
        steps, figures = [r.step for r in records], [r.figures for r in records]
        return assemble(name, steps, figures, [*self._notes, *filter(None, [self._rank_note])])


def _lost(record: _Record) -> _Record:
    """Its figures stay."""
    step = record.step
    if step.source is None and not step.pending:
        return record
    problem = f"{step.label} has been deleted or overwritten."
    return replace(record, step=Step(step.number, step.label, None, problem))


def _measure_despite_changes(
    now: Snapshot, before: Snapshot | None, usual: Layout | None, job: Job
) -> Figures:
    """If it is the earlier step that changes meanwhile, this one does without its change."""
    try:
        return measure_step(now, before, usual, job)
    except Unavailable:
        raise
    except SourceChanged:
        now.check_unchanged()
        return measure_step(now, None, usual, job)
