"""The state of a run's page: a session whose values move with the step."""

from collections.abc import Sequence
from dataclasses import replace

from PySide6.QtCore import Signal

from tensorloupe.history.model import History, Step
from tensorloupe.history.run import REMOTE_POLL_SECONDS
from tensorloupe.tensor.errors import Error, SourceChanged
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.urls import is_url
from tensorloupe_app.gui.history.requests import Arrange, Arranged, Feed, Follow, Look
from tensorloupe_app.gui.history.sheet import RunSheet
from tensorloupe_app.gui.history.timeline import MEASURES, Timeline
from tensorloupe_app.gui.models.sheet import Measure
from tensorloupe_app.gui.requests.sheets import Opened
from tensorloupe_app.gui.session import Session
from tensorloupe_app.gui.worker import Worker


class RunSession(Session):
    """Its one source is the step that is shown, so that this is what a comparison takes."""

    timeline_changed = Signal()
    step_changed = Signal()
    pins_changed = Signal()

    def __init__(self, worker: Worker, given: tuple[str, ...]) -> None:
        super().__init__(worker, given[:1])
        self.given = given
        """The run's folder, or its checkpoints."""
        self.timeline: Timeline | None = None
        self.pins: list[str] = []
        """The tensors whose curves stay, whatever is chosen."""
        self._feed = Feed(given)
        if any(map(is_url, given)):
            self._check_timer.setInterval(int(1000 * REMOTE_POLL_SECONDS))
        self._history: History | None = None
        self._number: int | None = None
        """Of the step that the user chose. Until then the page keeps to the latest."""
        self._open: Step | None = None
        """The step whose values the sheet has."""
        self._arranging = self._target_waits = False
        self._looker, self._follower, self._arranger = (self.channel(self) for _ in range(3))
        for channel in (self._looker, self._follower):
            channel.answered.connect(self._take_history)
        for channel in (self._looker, self._follower, self._arranger):
            channel.failed.connect(self._stop)
        self._follower.cancelled.connect(self._stop)
        self._arranger.answered.connect(self._take_arranged)

    @property
    def column(self) -> int:
        """Of the step that is shown, or is about to be."""
        return _column(self.timeline.history, self._number) if self.timeline else 0

    @property
    def keeps_to_latest(self) -> bool:
        return self._number is None

    @property
    def measures(self) -> Sequence[Measure]:
        """Those that the map and the curves offer."""
        return MEASURES

    @property
    def obstacle(self) -> str:
        sheet, row = self.sheet, self.row
        return sheet.absence(row) if isinstance(sheet, RunSheet) and row is not None else ""

    def open(self, select: str | None = None) -> None:
        self._arranging = False
        self._history = self.timeline = self._open = None
        super().open(select)
        self.timeline_changed.emit()

    def _ask_for_sheet(self) -> None:
        self._feed = Feed(self.given)
        self._looker.send(Look(self._feed))

    def close(self) -> None:
        super().close()
        self._feed.close()

    def scan(self) -> None:
        if not self._follower.busy:
            self._set_state("scanning" if self.sheet else "opening")
            self._follower.send(Follow(self._feed))

    def cost_of_scan(self) -> int:
        """Each step is taken to be of one size, and is read again for the change after it."""
        steps = len(self._history.steps) if self._history else 1
        return super().cost_of_scan() * (2 * steps - 1)

    def check_files(self) -> None:
        """Look for new steps too, unless the user has stopped the reading."""
        super().check_files()
        self._catch_up()
        if self.state != "stopped" and not (self._follower.busy or self._looker.busy):
            self._looker.send(Look(self._feed))

    def go_to_step(self, column: int | None) -> None:
        """With None, to the latest, and on to each one that comes."""
        if self.timeline:
            steps = self.timeline.steps
            kept = None if column is None else min(max(column, 0), len(steps) - 1)
            self._number = None if kept is None else steps[kept].number
            self.step_changed.emit()
            self._catch_up()

    def show_finding(self, finding: Finding) -> None:
        if self.timeline and finding.step is not None:
            self.go_to_step(self.timeline.column_of(finding.step))
        # Its index has to wait for the step, at which the tensor may have another shape.
        super().show_finding(replace(finding, index=None))
        self.target = finding.index
        if not self._arranging:
            self.target_changed.emit()
        self._target_waits = self._arranging

    def step(self, direction: int) -> None:
        """To the step of that tensor's gravest finding, too."""
        super().step(direction)
        if self.sheet and self.timeline and self.row is not None:
            name = self.sheet.names[self.row]
            numbers = (f.step for f in self.sheet.findings if name in f.tensors)
            if (number := next(numbers, None)) is not None:
                self.go_to_step(self.timeline.column_of(number))

    def toggle_pin(self, row: int | None) -> None:
        if self.sheet and row is not None:
            name = self.sheet.names[row]
            others = [pin for pin in self.pins if pin != name]
            self.pins = others if name in self.pins else [*others, name]
            self.pins_changed.emit()

    def _take_history(self, history: History) -> None:
        is_news, self._history = history is not self._history, history
        if is_news and self.state == "complete":
            self.scan()
        self._catch_up()

    def _catch_up(self) -> None:
        """One request at a time, so that neither a dragged slider nor a busy job starves it."""
        history, sheet = self._history, self.sheet
        if history is None or self._arranging:
            return
        if not history.steps:
            self._stop(Error(f"{history.name} has no checkpoints."))
            return
        step, opened = history.steps[_column(history, self._number)], self._open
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

    def _stop(self, error: Error | None = None) -> None:
        self._arranging &= self._arranger.busy
        super()._stop(error or Error("Reading was cancelled, and new steps are not looked for."))

    def _notice_change(self, error: Error) -> None:
        """A checkpoint that is rewritten or rotated away is opened again, at the next look."""
        if isinstance(error, SourceChanged):
            self._open = None


def _column(history: History, number: int | None) -> int:
    """With no number, of the latest step that has been read whole, or else the next to be read."""
    steps, last = history.steps, len(history.steps) - 1
    if number is None:
        whole = (at for at in range(last, -1, -1) if not (steps[at].problem or steps[at].pending))
        return next(whole, next((at for at, step in enumerate(steps) if step.pending), last))
    return next((at for at, step in enumerate(steps) if step.number >= number), last)
