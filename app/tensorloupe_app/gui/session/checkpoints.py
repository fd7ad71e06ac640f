"""The state of the page of a run's checkpoints, whose values move with the step."""

from dataclasses import replace

from tensorloupe.history.figures import History, Step
from tensorloupe.history.run import REMOTE_POLL_SECONDS
from tensorloupe.storage.urls import is_url
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.findings import Finding
from tensorloupe_app.gui.requests.runs import Arrange, Arranged, Follow, Look
from tensorloupe_app.gui.requests.sheets import Opened
from tensorloupe_app.gui.requests.worker import Worker
from tensorloupe_app.gui.session.stepping import SteppedSession
from tensorloupe_app.gui.sheets.run import RunSheet


class RunSession(SteppedSession):
    """Its one source is the step that is shown, so that this is what a comparison takes."""

    def __init__(self, worker: Worker, given: tuple[str, ...]) -> None:
        super().__init__(worker, given)
        if any(map(is_url, given)):
            self._check_timer.setInterval(int(1000 * REMOTE_POLL_SECONDS))
        self._open: Step | None = None
        """The step whose values the sheet has."""
        self._target_waits = False
        self._has_moved = False

    def open(self, select: str | None = None) -> None:
        self._open = None
        super().open(select)

    def scan(self) -> None:
        if not self._follower.busy:
            self._set_state("scanning" if self.sheet else "opening")
            self._follower.send(Follow(self._histories))

    def cost_of_scan(self) -> int:
        """Each step is taken to be of one size."""
        steps = len(self._history.steps) if self._history else 1
        return super().cost_of_scan() * steps

    def check_files(self) -> None:
        """Look for new steps too."""
        super().check_files()
        self._catch_up()
        if self._may_look:
            self._look()

    def go_to_step(self, column: int | None) -> None:
        self._has_moved = True
        if self.timeline:
            self._latest = self._latest_in(self.timeline.history)
        super().go_to_step(column)

    def show_finding(self, finding: Finding) -> None:
        if self.timeline and finding.step is not None:
            self.go_to_step(self.timeline.column_of(finding.step))
        # Its index has to wait for the step, at which the tensor may have another shape.
        super().show_finding(replace(finding, index=None))
        self.target = finding.index
        if not self._arranging:
            self.target_changed.emit()
        self._target_waits = self._arranging

    def _look(self) -> None:
        self._looker.send(Look(self._histories, 1))

    def _take_history(self, history: History) -> None:
        is_news, self._history = history is not self._history, history
        if is_news and self.state == "complete":
            self.scan()
        self._catch_up()

    def _catch_up(self) -> None:
        history, sheet = self._history, self.sheet
        if history is None or self._arranging:
            return
        if not history.steps:
            self._stop(Error(f"{history.name} has no checkpoints."))
            return
        at = self._latest_in(history) if self._number is None else history.column_of(self._number)
        step, opened = history.steps[at], self._open
        is_open = opened is not None and replace(opened, pending=step.pending) == step
        if not (is_open and self.timeline and self.timeline.history is history):
            self._arranging = True
            held = sheet if isinstance(sheet, RunSheet) else None
            self._arranger.send(Arrange(history, step, held, is_open))
        elif self.state == "scanning" and not any(step.pending for step in history.steps):
            self._set_state("complete")

    def _take_arranged(self, arranged: Arranged) -> None:
        sheet, timeline, step, renewal = arranged
        if self.sheet is None and not sheet.names and step.pending:
            self._arranging = False  # The tree has to wait until a step has been read.
            self.scan()
            if timeline.history is not self._history:
                self._catch_up()
            return
        is_news = timeline is not self.timeline
        self._arranging, self._open, self.timeline = False, step, timeline
        self._latest = self._latest_in(timeline.history)
        self.sources = (step.source or self.given[0],)
        if renewal:
            sheet.renew(renewal)
        sheet.show_step(timeline, timeline.column_of(step.number))
        if self.sheet is None:
            self._take_sheet(Opened(sheet))
        elif sheet is not self.sheet:
            self._replace_sheet(sheet)
            self.set_filter(self.words, self.hide_identical)
        elif renewal:
            self._note_renewal()
        else:
            self.figures_changed.emit()
        if is_news:
            self.timeline_changed.emit()
        self.step_changed.emit()
        self._catch_up()
        if self._target_waits and not self._arranging:
            self._target_waits = False
            self.target_changed.emit()

    def _notice_change(self, error: Error) -> None:
        """A checkpoint that is rewritten or rotated away is opened again, at the next look."""
        if isinstance(error, SourceChanged):
            self._open = None

    def _latest_in(self, history: History) -> int:
        """That has been read whole, or else the next to be read. A run that has ended in NaN
        opens before that, where there is something to see."""
        steps, ruined = history.steps, frozenset() if self._has_moved else history.ruined
        whole = [at for at, step in enumerate(steps) if not (step.problem or step.pending)]
        sound = [at for at in whole if steps[at].number not in ruined]
        pending = [at for at, step in enumerate(steps) if step.pending]
        return (sound or whole or pending[:1] or [len(steps) - 1])[-1]
