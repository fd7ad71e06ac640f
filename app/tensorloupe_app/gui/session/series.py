"""The state of a process's page, or of its recording's.

The figures are the history's, at any step. The values are the process's latest.
"""

from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import Signal

from tensorloupe.history.figures import History
from tensorloupe.live.recording.evidence import named_by
from tensorloupe.live.wire.names import LiveSource, is_live, parse
from tensorloupe.system.errors import Error
from tensorloupe.system.paths import path_of
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.process import parts
from tensorloupe_app.gui.process.connection import Connection
from tensorloupe_app.gui.process.copies import Copied
from tensorloupe_app.gui.requests.runs import Follow, Look
from tensorloupe_app.gui.requests.series import Arrange, Arranged, FetchEvidence, OpenEvidence
from tensorloupe_app.gui.requests.sheets import Opened
from tensorloupe_app.gui.requests.worker import Worker
from tensorloupe_app.gui.session.pulse import BEAT_MS, Pulse
from tensorloupe_app.gui.session.stepping import SteppedSession
from tensorloupe_app.gui.sheets.live import LiveSheet
from tensorloupe_app.gui.sheets.sheet import Measure
from tensorloupe_app.gui.sheets.timeline import CHANGES, MEASURES, UPDATE

_OF_ANY = tuple(measure for measure in MEASURES if measure not in CHANGES)
GONE = "The process has ended, and these values were not fetched."


class _Goal(NamedTuple):
    """Where to go, once its part and its step are there."""

    name: str | None
    step: int | None


class LiveSession(SteppedSession):
    alerted = Signal(object)
    """With all the findings, whenever they change, and also while the page is paused."""
    evidence_changed = Signal()

    def __init__(self, worker: Worker, source: str) -> None:
        self.is_recording = not is_live(source)
        whole = source if self.is_recording else str(LiveSource(parse(source).name))
        super().__init__(worker, (whole,))
        self.pulse = Pulse(worker, self)
        self.part = "" if self.is_recording else parse(source).part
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
        self._collector = self.channel(self)
        self._collector.answered.connect(self._take_evidence)
        self.pulse.changed.connect(self._collect_evidence)
        self._check_timer.setInterval(BEAT_MS)

    @property
    def connection(self) -> Connection | None:
        return self.pulse.connections[0] if self.pulse.connections else None

    @property
    def measures(self) -> Sequence[Measure]:
        return _OF_ANY if self._shown_part else (UPDATE, *_OF_ANY)

    @property
    def obstacle(self) -> str:
        if self.pulse.health != "ended" or self.sheet is None or self.row is None:
            return super().obstacle
        array = self.sheet.arrays[self.row]
        return "" if isinstance(array, Copied) and array.is_here else GONE

    def open(self, select: str | None = None) -> None:
        self.history = self.evidence = self._goal = None
        self._lacks_evidence = True
        if select and (found := parts.split(select))[0]:
            self.part, select = found
        super().open(select)
        self.evidence_changed.emit()

    @property
    def _loss(self) -> str:
        return self.pulse.absence

    def _ask_for_sheet(self) -> None:
        if not self.is_recording:
            self.pulse.follow(self.given)
            self.pulse.beat()
        super()._ask_for_sheet()

    def close(self) -> None:
        super().close()
        self.pulse.follow(())

    def scan(self) -> None:
        """The process measures for itself."""
        self._set_state("complete")

    def sample(self, rows: list[int]) -> None:
        """The table has the series, which cost the process nothing more."""

    def _settle(self) -> None:
        self._read_at = ()
        self.pulse.rest(0.0)
        super()._settle()

    def check_files(self) -> None:
        self.pulse.beat()
        if self._may_look:
            self._look()

    def _look(self) -> None:
        if self.is_recording and self._history is None:  # A night's takes a while.
            self._follower.send(Follow(self._histories))
        else:
            self._looker.send(Look(self._histories))

    def _collect_evidence(self) -> None:
        if self.connection and self._lacks_evidence and "evidence" in self.pulse.parts:
            self._lacks_evidence = False
            self._collector.send(FetchEvidence(self.connection))

    def go_to_step(self, column: int | None) -> None:
        """The end of the slider keeps to the latest."""
        is_last = self.timeline and column is not None and column >= len(self.timeline.steps) - 1
        super().go_to_step(None if is_last else column)

    def show_part(self, part: str) -> None:
        self.part = part
        self._catch_up()

    def show_finding(self, finding: Finding) -> None:
        """It may be given as the sheet has it, or with the tensors of every part."""
        known = (*(self.history.findings if self.history else ()), finding)
        whole = next(f for f in known if finding in (f, parts.finding_in(f, self._shown_part)))
        here = [name for name in whole.tensors if parts.split(name)[0] == self.part]
        self.show_series(next(iter(here or whole.tensors), None), whole.step)

    def show_series(self, series: str | None, step: int | None = None) -> None:
        """In its own part."""
        self.part, name = (self.part, None) if series is None else parts.split(series)
        self._goal = _Goal(name, step)
        self._catch_up()

    def _take_history(self, history: History) -> None:
        before, self._history = self._history.findings if self._history else (), history
        if history.findings != before:
            known = set(map(parts.identity, before))
            news = (f for f in history.findings if parts.identity(f) not in known)
            self._lacks_evidence |= any(finding.severity == "critical" for finding in news)
            self.alerted.emit(history.findings)
            if self.is_recording and self.evidence is None:
                self._open_evidence(history.findings)
        self._catch_up()

    def _open_evidence(self, findings: Sequence[Finding]) -> None:
        paths = (named_by(finding, path_of(self.given[0])) for finding in findings)
        if path := next(filter(None, paths), None):
            self._collector.send(OpenEvidence(path))

    def _take_evidence(self, evidence: Snapshot) -> None:
        self.evidence = evidence
        self.evidence_changed.emit()

    def _catch_up(self) -> None:
        """One request at a time. A page that is paused keeps its history, unless that is too old
        for the step that the user asked for."""
        if self._history is None or self._arranging:
            self._show_other_column()
            return
        history = self._history
        if self.pulse.paused and self.history and self._reaches_goal:
            history = self.history
        sheet = self.sheet if self.part == self._shown_part else None
        renew = self._wants_values()
        health = self.pulse.health
        is_cut_short = self._is_cut and health != "training" and not self.pulse.paused
        if sheet is None or history is not self.history or renew or is_cut_short:
            self._arranging = True
            self._read_at = self.pulse.steps if renew else self._read_at
            step = next(filter(None, self.pulse.steps), 0)
            held = sheet if isinstance(sheet, LiveSheet) else None
            self._arranger.send(
                Arrange(self.connection, history, self.part, step, health, held, renew, self.row)
            )
        elif self._goal:
            self._show_column()
        else:
            self._show_other_column()

    def _show_other_column(self) -> None:
        """At once, since it needs nothing of the process."""
        if isinstance(self.sheet, LiveSheet) and self.sheet.column != self.column:
            self._show_column()

    def _wants_values(self) -> bool:
        """Only what is on the screen is read, and only once its last picture is finished."""
        sheet, row = self.sheet, self.row
        if not (self.connection and isinstance(sheet, LiveSheet) and self.pulse.may_read):
            return False
        if not (self.is_on_screen and self.is_free_to_renew):
            return False
        lacks_all = not any(isinstance(array, Copied) for array in sheet.arrays)
        is_wanted = row is not None or bool(self.part) or lacks_all
        return is_wanted and (self.pulse.steps != self._read_at or not sheet.names)

    def _take_arranged(self, arranged: Arranged) -> None:
        sheet, timeline, history, part, renewal, reading = arranged
        self._arranging = False
        if reading and reading.is_overtaken(sheet):
            renewal, reading, self._read_at = None, None, ()
        is_news = history is not self.history or sheet is not self.sheet
        self.history, self.timeline, self._shown_part = history, timeline, part
        is_news |= self._is_cut != (is_cut := len(timeline.steps) < len(history.steps))
        self._is_cut = is_cut
        self._latest = parts.latest_whole(timeline.history)
        self.sources = (self.connection.source_of(part),) if self.connection else self.given
        if renewal:
            last = sheet.arrays[self.row] if self.row is not None and sheet is self.sheet else None
            self.pulse.rest(last.seconds if isinstance(last, Copied) else 0.0)
            sheet.renew(renewal)
        if reading:
            sheet.absorb_glance(reading.row, reading.glance)
            sheet.absorb(reading.batch)
        sheet.show_step(timeline, self.column)
        if self.sheet is None:
            self._take_sheet(Opened(sheet))
            self.check_files()
        elif sheet is not self.sheet:
            self._change_sheet(sheet)
        elif renewal:
            self._note_renewal()
        if is_news:
            self.timeline_changed.emit()
        self._show_column()
        if self.part != part or self._goal or (self.is_recording and history is not self._history):
            self._catch_up()

    def _change_sheet(self, sheet: LiveSheet) -> None:
        before = self.sheet.names[self.row] if self.sheet and self.row is not None else None
        self._replace_sheet(sheet)
        self.set_filter(self.words, self.hide_identical)
        if before is not None:
            self.choose(parts.counterpart(before, sheet.row_of))

    def _show_column(self) -> None:
        sheet, timeline, goal = self.sheet, self.timeline, self._goal
        if not (isinstance(sheet, LiveSheet) and timeline):
            return
        is_there = self._reaches_goal or self.history is self._history
        if goal and is_there and self.part == self._shown_part:
            self._goal = None
            self._number = self._number if goal.step is None else goal.step
            if goal.name in sheet.row_of:
                self.choose(sheet.row_of[goal.name])
        sheet.show_step(timeline, self.column)
        self.figures_changed.emit()
        self.step_changed.emit()

    @property
    def _reaches_goal(self) -> bool:
        step, steps = self._goal and self._goal.step, self.history.steps if self.history else ()
        return not step or bool(steps and step <= steps[-1].number)

    def _stop(self, error: Error | None = None) -> None:
        """A process that does not answer is the pulse's to tell of, and is asked again."""
        if self.sheet is None or self.is_recording:
            super()._stop(error)
        else:
            self._arranging &= self._arranger.busy
