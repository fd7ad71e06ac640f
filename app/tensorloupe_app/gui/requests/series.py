"""Requests that follow a process or a recording."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tensorloupe.api.sources import open_source
from tensorloupe.checks.scan import measure_tensors
from tensorloupe.engine.job import Job
from tensorloupe.history.figures import History
from tensorloupe.live.wire.client import Relations
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.process.connection import Connection
from tensorloupe_app.gui.process.copies import ROOM, Copied
from tensorloupe_app.gui.process.parts import ELSEWHERE, history_in, without_unfinished
from tensorloupe_app.gui.process.vitals import Health
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.sheets.browse import Renewal
from tensorloupe_app.gui.sheets.glance import Glance, glance_at
from tensorloupe_app.gui.sheets.live import LiveSheet, RecordedSheet
from tensorloupe_app.gui.sheets.run import padded
from tensorloupe_app.gui.sheets.sheet import Batch
from tensorloupe_app.gui.sheets.timeline import Timeline

_RECORDED = "A recording holds figures, not values."
_SILENT = "The process does not answer. Its values come once it does."
_NOT_KEPT = "The process keeps no values of this, only the figures that the curves show."
_NOT_YET = "The process keeps these values only while someone looks. They come with its next step."


class Reading(NamedTuple):
    """Of the chosen tensor's new values, so that its figures are never blank."""

    row: int
    glance: Glance
    batch: Batch
    step: int
    replaces: tuple[int, int] | None
    """The steps from which the sheet's own values had been read, before these were."""

    def is_overtaken(self, sheet: LiveSheet) -> bool:
        """Values are fetched when first wanted, so the sheet's may be the later ones by now.
        If they were read before, they are not, even if the job has gone back to an earlier step."""
        steps = sheet.steps_read(self.row)
        return steps is not None and steps != self.replaces and steps[1] > self.step


class Arranged(NamedTuple):
    sheet: LiveSheet
    timeline: Timeline
    history: History
    """With all its parts."""
    part: str
    renewal: Renewal | None = None
    reading: Reading | None = None


@dataclass(frozen=True, eq=False)
class Arrange(Request):
    """Answers with one part of a history, `Arranged` in a sheet."""

    connection: Connection | None
    """None for a recording."""
    history: History
    part: str
    step_now: int
    health: Health
    sheet: LiveSheet | None
    """Of the same part."""
    renew: bool
    """Whether that sheet is to get the process's present values."""
    row: int | None

    def run(self, job: Job) -> Iterator[Arranged]:
        sheet, history = self.sheet, history_in(self.history, self.part, self.step_now)
        if self.health == "training":  # Its newest step may be only half measured.
            history = without_unfinished(history)
        names = dict.fromkeys([*(sheet.names if sheet else ()), *history.names])
        names.pop(ELSEWHERE, None)
        renewal, reading, is_new = None, None, sheet is None or len(names) > len(sheet.names)
        if sheet is None or is_new or self.renew:
            snapshot, is_fresh = self._listed(names)
            if sheet is None or len(snapshot.entries) > len(sheet.names):
                sheet = (LiveSheet if self.connection else RecordedSheet)(snapshot, self.part)
            elif is_fresh:
                with suppress(SourceChanged):
                    renewal, reading = self._renewed(sheet, snapshot, job)
        timeline = Timeline(history, sheet.names, sheet.twins(set(history.names)))
        yield Arranged(sheet, timeline, self.history, self.part, renewal, reading)

    def _listed(self, names: dict[str, None]) -> tuple[Snapshot, bool]:
        """With an entry for each of the names. And whether the process answered."""
        snapshot = self.sheet.snapshot if self.sheet else Snapshot(self.history.name, "", {})
        reason, is_fresh = _RECORDED, False
        try:
            if self.health == "silent":
                reason = _SILENT
            elif self.connection:
                snapshot = self.connection.part(self.part)
                reason, is_fresh = (
                    _NOT_YET if self.part and not snapshot.entries else _NOT_KEPT,
                    True,
                )
                if not self.part and names.keys() - snapshot.entries.keys():
                    inspected = self.connection.part("inspected").entries
                    snapshot = replace(snapshot, entries={**inspected, **snapshot.entries})
        except Error as error:
            reason = str(error)
        return padded(snapshot, names, self.sheet, reason), is_fresh

    def _renewed(
        self, sheet: LiveSheet, snapshot: Snapshot, job: Job
    ) -> tuple[Renewal | None, Reading | None]:
        """If the chosen tensor cannot be read now, its last values stay."""
        renewal, row = sheet.renewal(snapshot), self.row
        if row is None:
            return renewal, None
        if not isinstance(array := renewal.arrays[row], Copied):
            last = sheet.arrays[row]
            return None if isinstance(last, Copied) and last.is_here else renewal, None
        replaces = sheet.steps_read(row)
        if (glance := glance_at(array)).stats is None:
            return None, None
        name = sheet.names[row]
        (result,) = measure_tensors(snapshot, [name], job)
        _, step = array.steps or (0, 0)
        return renewal, Reading(row, glance, sheet.batch_of([row], [result]), step, replaces)


@dataclass(frozen=True, eq=False)
class FetchEvidence(Request):
    """Answers with the kept evidence, if there is any. It is copied now: a crash may follow."""

    connection: Connection

    def run(self, job: Job) -> Iterator[Snapshot]:
        evidence, room = self.connection.part("evidence"), ROOM
        for entry in evidence.entries.values():
            job.check()
            if isinstance(entry.array, Copied) and entry.array.nbytes <= room // 2:
                room -= entry.array.values().nbytes
        if evidence.entries:
            yield replace(evidence, name=f"{evidence.name} of step {evidence.metadata['step']:,}")


@dataclass(frozen=True, eq=False)
class OpenEvidence(Request):
    """Answers with the evidence that was saved beside a recording."""

    path: Path

    def run(self, job: Job) -> Iterator[Snapshot]:
        yield open_source(self.path)


@dataclass(frozen=True, eq=False)
class Relate(Request):
    """Answers with a tensor's `Relations`, or with None."""

    connection: Connection
    name: str

    def run(self, job: Job) -> Iterator[Relations | None]:
        yield self.connection.client.relations(self.name)
