"""The checkpoints of a run, of which the chosen step's is open."""

from dataclasses import replace

from tensorloupe.history.figures import History, Step
from tensorloupe.history.run import REMOTE_POLL_SECONDS, Run
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.findings import Finding
from tensorloupe_app.gui.requests.far import is_far
from tensorloupe_app.gui.requests.runs import Arrange, Arranged
from tensorloupe_app.gui.requests.sheets import Opened
from tensorloupe_app.gui.requests.worker import Worker
from tensorloupe_app.gui.session.steps.base import StepSource
from tensorloupe_app.gui.session.steps.history_reader import HistoryReader
from tensorloupe_app.gui.sheets.run import RunSheet


class Checkpoints(StepSource):
    def __init__(self, worker: Worker, given: tuple[Source, ...]) -> None:
        super().__init__(given)
        self.shown = given[:1]
        if urls := [source for source in given if source.is_url]:
            seconds = Run.poll_seconds if all(map(is_far, urls)) else REMOTE_POLL_SECONDS
            self.poll_ms = int(1000 * seconds)
        self._open: Step | None = None
        """The step whose values the sheet has."""
        self._target_waits = False
        self._has_moved = False

        self._reader = HistoryReader(worker, given, self)
        self._reader.received.connect(self._take_history)
        self._reader.arranged.connect(self._take_arranged)
        self._reader.stopped.connect(self._stop)
        self.cursor.moved.connect(self._follow_cursor)

    @property
    def count(self) -> int:
        return len(self._reader.latest.steps) if self._reader.latest else 1

    def reset(self, select: str | None) -> str | None:
        self._open = self.cursor.timeline = None
        self._reader.reset()
        return select

    def open(self) -> None:
        self._reader.open()
        self._reader.look(1)
        self.cursor.timeline_changed.emit()

    def close(self) -> None:
        self._reader.close()

    def poll(self) -> None:
        self._catch_up()
        if self._host.state != "stopped" and not self._reader.is_reading:
            self._reader.look(1)

    def read_figures(self) -> None:
        if not self._reader.is_following:
            self._host.set_state("scanning" if self._host.sheet else "opening")
            self._reader.follow()

    def show_finding(self, finding: Finding) -> None:
        if self.cursor.timeline and finding.step is not None:
            self.cursor.go_to_step(self.cursor.timeline.column_of(finding.step))
        # Its index has to wait for the step, at which the tensor may have another shape.
        self._host.choose_finding(replace(finding, index=None))
        self._target_waits = self._reader.is_arranging
        if self._target_waits:
            self._host.target = finding.index
        else:
            self._host.aim(finding.index)

    def note_change(self, *, is_of_file: bool) -> bool:
        """A checkpoint that is rewritten or rotated away is opened again, at the next look."""
        self._open = None
        return False

    def _stop(self, error: Error) -> None:
        if isinstance(error, SourceChanged):
            self._open = None
        self._host.stop(error)

    def _follow_cursor(self) -> None:
        self._has_moved = True
        if self.cursor.timeline:
            self.cursor.latest = self._latest_in(self.cursor.timeline.history)
        self._catch_up()

    def _take_history(self, before: History | None) -> None:
        if self._reader.latest is not before and self._host.state == "complete":
            self.read_figures()
        self._catch_up()

    def _catch_up(self) -> None:
        history, sheet = self._reader.latest, self._host.sheet
        if history is None or self._reader.is_arranging:
            return
        if not history.steps:
            self._host.stop(Error(f"{history.name} has no checkpoints."))
            return
        at = (
            self._latest_in(history)
            if self.cursor.number is None
            else history.column_of(self.cursor.number)
        )
        step, opened = history.steps[at], self._open
        is_open = opened is not None and replace(opened, pending=step.pending) == step
        if not (is_open and self.cursor.timeline and self.cursor.timeline.history is history):
            held = sheet if isinstance(sheet, RunSheet) else None
            self._reader.arrange(Arrange(history, step, held, is_open))
        elif self._host.state == "scanning" and not any(step.pending for step in history.steps):
            self._host.set_state("complete")

    def _take_arranged(self, arranged: Arranged) -> None:
        sheet, timeline, step, renewal = arranged
        if self._host.sheet is None and not sheet.names and step.pending:
            # The tree has to wait until a step has been read.
            self.read_figures()
            if timeline.history is not self._reader.latest:
                self._catch_up()
            return
        is_news = timeline is not self.cursor.timeline
        self._open, self.cursor.timeline = step, timeline
        self.cursor.latest = self._latest_in(timeline.history)
        self.shown = (Source.of(step.source) if step.source else self.given[0],)
        if renewal:
            sheet.renew(renewal)
        sheet.show_step(timeline, timeline.column_of(step.number))
        if self._host.sheet is None:
            self._host.take_sheet(Opened(sheet))
        elif sheet is not self._host.sheet:
            self._host.replace_sheet(sheet)
            self._host.refilter()
        elif renewal:
            self._host.note_renewal()
        else:
            self._host.note_figures()
        if is_news:
            self.cursor.timeline_changed.emit()
        self.cursor.step_changed.emit()
        self._catch_up()
        if self._target_waits and not self._reader.is_arranging:
            self._target_waits = False
            self._host.aim(self._host.target)

    def _latest_in(self, history: History) -> int:
        """That has been read whole, or else the next to be read. A run that has ended in NaN
        opens before that, where there is something to see."""
        steps, ruined = history.steps, frozenset() if self._has_moved else history.ruined
        whole = [at for at, step in enumerate(steps) if not (step.problem or step.pending)]
        sound = [at for at in whole if steps[at].number not in ruined]
        pending = [at for at, step in enumerate(steps) if step.pending]
        return (sound or whole or pending[:1] or [len(steps) - 1])[-1]
