"""A process, or its recording.

The figures are the history's, at any step. The values are the process's latest.
"""

from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import Signal

from tensorloupe.history.figures import History
from tensorloupe.live.recording.evidence import named_by
from tensorloupe.report.view.scales import Measure
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.process import cadence, parts
from tensorloupe_app.gui.process.connection import Connection
from tensorloupe_app.gui.process.copies import Copied
from tensorloupe_app.gui.requests.series import Arrange, Arranged, FetchEvidence, OpenEvidence
from tensorloupe_app.gui.requests.sheets import Opened
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.session.pulse import Pulse
from tensorloupe_app.gui.session.steps.base import StepSource
from tensorloupe_app.gui.session.steps.history_reader import HistoryReader
from tensorloupe_app.gui.sheets.live import LiveSheet
from tensorloupe_app.gui.sheets.timeline import CHANGES, MEASURES, UPDATE

_OF_ANY = tuple(measure for measure in MEASURES if measure not in CHANGES)
GONE = "The process has ended, and these values were not fetched."


class _Goal(NamedTuple):
    """Where to go, once its part and its step are there."""

    name: str | None
    step: int | None


class Series(StepSource):
    HAS_FILES = False

    alerted = Signal(object)
    """With all the findings, whenever they change, and also while the page is paused."""
    evidence_changed = Signal()

    def __init__(self, worker: Worker, source: Source) -> None:
        super().__init__((source.with_part(""),))
        self.poll_ms = cadence.BEAT_MS
        self.is_recording = not source.is_live
        self.pulse = Pulse(worker, self)
        self.part = source.part
        """The one that is shown, or is about to be."""
        self.history: History | None = None
        """The one that is shown, with all its parts."""
        self.evidence: Snapshot | None = None
        self._shown_part = self.part
        self._is_cut = False
        """Whether a step that is still being measured is left out."""
        self._read_at: tuple[int | None, ...] = ()
        self._goal: _Goal | None = None
        self._lacks_evidence = True

        self._reader = HistoryReader(worker, self.given, self)
        self._reader.received.connect(self._take_history)
        self._reader.arranged.connect(self._take_arranged)
        self._reader.stopped.connect(self._stop)
        self._collector = Channel(worker, self)
        self._collector.answered.connect(self._take_evidence)
        self.pulse.changed.connect(self._collect_evidence)
        self.cursor.sticks_to_end, self.cursor.measures = True, _measures_of(self.part)
        self.cursor.moved.connect(self._catch_up)

    @property
    def connection(self) -> Connection | None:
        return self.pulse.connections[0] if self.pulse.connections else None

    @property
    def has_lost_choice(self) -> bool:
        """Whether the process has ended before the chosen tensor was fetched."""
        sheet, row = self._host.sheet, self._host.row
        if self.pulse.health != "ended" or sheet is None or row is None:
            return False
        return not (isinstance(array := sheet.arrays[row], Copied) and array.is_here)

    @property
    def obstacle(self) -> str:
        return GONE if self.has_lost_choice else super().obstacle

    @property
    def loss(self) -> str:
        return self.pulse.absence

    def reset(self, select: str | None) -> str | None:
        self.history = self.evidence = self._goal = self.cursor.timeline = None
        self._lacks_evidence = True
        self._reader.reset()
        if select and (found := parts.split(select))[0]:
            self.part, select = found
        return select

    def open(self) -> None:
        if not self.is_recording:
            self.pulse.follow(self.given)
            self.pulse.beat()
        self._reader.open()
        self._look()
        self.cursor.timeline_changed.emit()
        self.evidence_changed.emit()

    def close(self) -> None:
        self._reader.close()
        self.pulse.follow(())

    def poll(self) -> None:
        self.pulse.beat()
        if self._host.state != "stopped" and not self._reader.is_reading:
            self._look()

    def read_figures(self) -> None:
        """The process measures for itself."""
        self._host.set_state("complete")

    def note_choice(self) -> None:
        self._read_at = ()
        self.pulse.rest(0.0)

    def show_part(self, part: str) -> None:
        self.part = part
        self._catch_up()

    def show_finding(self, finding: Finding) -> None:
        """It may be given as the sheet has it, or with the tensors of every part."""
        known = (*(self.history.findings if self.history else ()), finding)
        whole = next(f for f in known if finding in (f, parts.finding_in(f, self._shown_part)))
        here = [name for name in whole.tensors if parts.split(name)[0] == self.part]
        here = [] if finding == whole else here  # A whole alert speaks of its first tensor.
        self.show_series(next(iter(here or whole.tensors), None), whole.step)

    def show_series(self, series: str | None, step: int | None = None) -> None:
        """In its own part."""
        self.part, name = (self.part, None) if series is None else parts.split(series)
        self._goal = _Goal(name, step)
        self._catch_up()

    def _collect_evidence(self) -> None:
        if self.connection and self._lacks_evidence and "evidence" in self.pulse.parts:
            self._lacks_evidence = False
            self._collector.send(FetchEvidence(self.connection))

    def _take_history(self, earlier: History | None) -> None:
        history, before = self._reader.latest, earlier.findings if earlier else ()
        assert history is not None
        if history.findings != before:
            known = set(map(parts.identity, before))
            news = (f for f in history.findings if parts.identity(f) not in known)
            self._lacks_evidence |= any(finding.severity == "critical" for finding in news)
            self.alerted.emit(history.findings)
            if self.is_recording and self.evidence is None:
                self._open_evidence(history.findings)
        self._catch_up()

    def _open_evidence(self, findings: Sequence[Finding]) -> None:
        paths = (named_by(finding, self.given[0].path) for finding in findings)
        if path := next(filter(None, paths), None):
            self._collector.send(OpenEvidence(path))

    def _take_evidence(self, evidence: Snapshot) -> None:
        self.evidence = evidence
        self.evidence_changed.emit()

    def _catch_up(self) -> None:
        """One request at a time. A page that is paused keeps its history, unless that is too old
        for the step that the user asked for."""
        if self._reader.latest is None or self._reader.is_arranging:
            self._show_other_column()
            return
        history = self._reader.latest
        if self.pulse.paused and self.history and self._reaches_goal:
            history = self.history
        sheet = self._host.sheet if self.part == self._shown_part else None
        renew = self._wants_values()
        health = self.pulse.health
        is_cut_short = self._is_cut and health != "training" and not self.pulse.paused
        if sheet is None or history is not self.history or renew or is_cut_short:
            self._read_at = self.pulse.steps if renew else self._read_at
            step = next(filter(None, self.pulse.steps), 0)
            held = sheet if isinstance(sheet, LiveSheet) else None
            self._reader.arrange(
                Arrange(
                    self.connection, history, self.part, step, health, held, renew, self._host.row
                )
            )
        elif self._goal:
            self._show_column()
        else:
            self._show_other_column()

    def _show_other_column(self) -> None:
        """At once, since it needs nothing of the process."""
        if (
            isinstance(self._host.sheet, LiveSheet)
            and self._host.sheet.column != self.cursor.column
        ):
            self._show_column()

    def _wants_values(self) -> bool:
        """Only what is on the screen is read, and only once its last picture is finished."""
        sheet, row = self._host.sheet, self._host.row
        if not (self.connection and isinstance(sheet, LiveSheet) and self.pulse.may_read):
            return False
        if not (self._host.is_on_screen and self._host.is_free_to_renew):
            return False
        lacks_all = not any(isinstance(array, Copied) for array in sheet.arrays)
        is_wanted = row is not None or bool(self.part) or lacks_all
        return is_wanted and (self.pulse.steps != self._read_at or not sheet.names)

    def _take_arranged(self, arranged: Arranged) -> None:
        sheet, timeline, history, part, renewal, reading = arranged
        if reading and reading.is_overtaken(sheet):
            renewal, reading, self._read_at = None, None, ()
        is_news = history is not self.history or sheet is not self._host.sheet
        self.history, self.cursor.timeline, self._shown_part = history, timeline, part
        self.cursor.measures = _measures_of(part)
        is_news |= self._is_cut != (is_cut := len(timeline.steps) < len(history.steps))
        self._is_cut = is_cut
        self.cursor.latest = parts.latest_whole(timeline.history)
        self.shown = (self.connection.source.with_part(part),) if self.connection else self.given
        if renewal:
            last = (
                sheet.arrays[self._host.row]
                if self._host.row is not None and sheet is self._host.sheet
                else None
            )
            self.pulse.rest(last.seconds if isinstance(last, Copied) else 0.0)
            sheet.renew(renewal)
        if reading:
            sheet.absorb_glance(reading.row, reading.glance)
            sheet.absorb(reading.batch)
        sheet.show_step(timeline, self.cursor.column)
        if self._host.sheet is None:
            self._host.take_sheet(Opened(sheet))
            self.poll()
        elif sheet is not self._host.sheet:
            self._change_sheet(sheet)
        elif renewal:
            self._host.note_renewal()
        if is_news:
            self.cursor.timeline_changed.emit()
        self._show_column()
        if (
            self.part != part
            or self._goal
            or (self.is_recording and history is not self._reader.latest)
        ):
            self._catch_up()

    def _change_sheet(self, sheet: LiveSheet) -> None:
        before = (
            self._host.sheet.names[self._host.row]
            if self._host.sheet and self._host.row is not None
            else None
        )
        self._host.replace_sheet(sheet)
        self._host.refilter()
        if before is not None:
            self._host.choose(parts.counterpart(before, sheet.row_of))

    def _show_column(self) -> None:
        sheet, timeline, goal = self._host.sheet, self.cursor.timeline, self._goal
        if not (isinstance(sheet, LiveSheet) and timeline):
            return
        is_there = self._reaches_goal or self.history is self._reader.latest
        if goal and is_there and self.part == self._shown_part:
            self._goal = None
            self.cursor.number = self.cursor.number if goal.step is None else goal.step
            if goal.name in sheet.row_of:
                self._host.choose(sheet.row_of[goal.name])
        sheet.show_step(timeline, self.cursor.column)
        self._host.note_figures()
        self.cursor.step_changed.emit()

    @property
    def _reaches_goal(self) -> bool:
        step, steps = self._goal and self._goal.step, self.history.steps if self.history else ()
        return not step or bool(steps and step <= steps[-1].number)

    def _look(self) -> None:
        if self.is_recording and self._reader.latest is None:  # A night's takes a while.
            self._reader.follow()
        else:
            self._reader.look()

    def _stop(self, error: Error) -> None:
        """A process that does not answer is the pulse's to tell of, and is asked again."""
        if self._host.sheet is None or self.is_recording:
            self._host.stop(error)


def _measures_of(part: str) -> Sequence[Measure]:
    """Only weights are updated."""
    return _OF_ANY if part else (UPDATE, *_OF_ANY)
