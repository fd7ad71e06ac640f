"""What the sessions of checkpoints and of a process share: a timeline, and a step in it."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import Signal

from tensorloupe.history.figures import History
from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.requests.runs import Histories
from tensorloupe_app.gui.requests.worker import Worker
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.run import RunSheet
from tensorloupe_app.gui.sheets.sheet import Measure, Sheet
from tensorloupe_app.gui.sheets.timeline import MEASURES, Timeline


class SteppedSession(Session):
    """Histories come in on one channel. On another, one at a time, they are arranged in a sheet,
    so that neither a dragged slider nor a busy job starves that."""

    timeline_changed = Signal()
    step_changed = Signal()
    pins_changed = Signal()

    def __init__(self, worker: Worker, given: tuple[str, ...]) -> None:
        super().__init__(worker, given[:1])
        self.given = given
        """The run's folder, its checkpoints, its recording or its process."""
        self.timeline: Timeline | None = None
        self.pins: list[str] = []
        """The tensors whose curves stay, whatever is chosen."""
        self._histories = Histories(given)
        self._history: History | None = None
        """The latest, which may have yet to be arranged."""
        self._number: int | None = None
        """Of the step that the user chose. Until then the page keeps to the latest."""
        self._latest = 0
        """The timeline's column that counts as the latest."""
        self._arranging = False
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
        if self.timeline is None:
            return 0
        return self._latest if self._number is None else self.timeline.column_of(self._number)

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
        self._history = self.timeline = None
        super().open(select)
        self.timeline_changed.emit()

    def close(self) -> None:
        super().close()
        self._histories.close()

    def go_to_step(self, column: int | None) -> None:
        """With None, to the latest, and on to each one that comes."""
        if self.timeline:
            steps = self.timeline.steps
            kept = None if column is None else min(max(column, 0), len(steps) - 1)
            self._number = None if kept is None else steps[kept].number
            self.step_changed.emit()
            self._catch_up()

    def step(self, direction: int, order: Array | None = None) -> None:
        """To the step of that tensor's gravest finding, too."""
        super().step(direction, order)
        if self.sheet and self.timeline and self.row is not None:
            name = self.sheet.names[self.row]
            name = self.timeline.twins.get(name, name)
            numbers = (f.step for f in self.sheet.findings if name in f.tensors)
            if (number := next(numbers, None)) is not None:
                self.go_to_step(self.timeline.column_of(number))

    def toggle_pin(self, row: int | None) -> None:
        if self.sheet and row is not None:
            name = self.sheet.names[row]
            others = [pin for pin in self.pins if pin != name]
            self.pins = others if name in self.pins else [*others, name]
            self.pins_changed.emit()

    def _ask_for_sheet(self) -> None:
        self._histories = Histories(self.given)
        self._look()

    @property
    def _may_look(self) -> bool:
        """Not once the user has stopped the reading."""
        return self.state != "stopped" and not (self._follower.busy or self._looker.busy)

    def _stop(self, error: Error | None = None) -> None:
        self._arranging &= self._arranger.busy
        super()._stop(error or Error("Reading was cancelled, and new steps are not looked for."))

    def _recall(self, sheet: Sheet) -> None:
        """One step's figures would not make the run complete."""

    def _notice_change(self, error: Error) -> None:
        """A run goes on changing, which spoils nothing that the page has."""

    def _look(self) -> None:
        """Ask for what is new."""
        raise NotImplementedError

    def _take_history(self, history: History) -> None:
        raise NotImplementedError

    def _catch_up(self) -> None:
        """Ask for the latest history and the chosen step to be arranged, if they are not yet."""
        raise NotImplementedError

    def _take_arranged(self, arranged: Any) -> None:
        raise NotImplementedError
