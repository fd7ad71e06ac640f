"""A page's place in a run: the timeline, the chosen step, and the curves that are kept."""

from collections.abc import Iterable, Sequence

from PySide6.QtCore import QObject, Signal

from tensorloupe.report.view.scales import Measure
from tensorloupe.tensor.findings import Finding
from tensorloupe_app.gui.sheets.timeline import MEASURES, Timeline


class Cursor(QObject):
    """Where there is only one step, it has no timeline and never moves."""

    timeline_changed = Signal()
    step_changed = Signal()
    pins_changed = Signal()
    moved = Signal()
    """By the user, to a step that has yet to be shown."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.timeline: Timeline | None = None
        self.measures: Sequence[Measure] = MEASURES
        """Those that the map and the curves offer."""
        self.number: int | None = None
        """Of the step that the user chose. Until then the page keeps to the latest."""
        self.latest = 0
        """The timeline's column that counts as the latest."""
        self.sticks_to_end = False
        """Whether choosing the last step means keeping to the latest."""
        self.pins: list[str] = []
        """The tensors whose curves stay, whatever is chosen."""

    @property
    def column(self) -> int:
        """Of the step that is shown, or is about to be."""
        if self.timeline is None:
            return 0
        return self.latest if self.number is None else self.timeline.column_of(self.number)

    @property
    def keeps_to_latest(self) -> bool:
        return self.number is None

    def go_to_step(self, column: int | None) -> None:
        """With None, to the latest, and on to each one that comes."""
        if self.timeline is None:
            return
        steps = self.timeline.steps
        if column is None or (self.sticks_to_end and column >= len(steps) - 1):
            self.number = None
        else:
            self.number = steps[min(max(column, 0), len(steps) - 1)].number
        self.moved.emit()
        self.step_changed.emit()

    def go_to_finding_about(self, name: str, findings: Iterable[Finding]) -> None:
        """To the step of the first of these that names the tensor, if it has one."""
        if self.timeline:
            name = self.timeline.twins.get(name, name)
            if (number := next((f.step for f in findings if name in f.tensors), None)) is not None:
                self.go_to_step(self.timeline.column_of(number))

    def toggle_pin(self, row: int | None) -> None:
        if self.timeline and row is not None:
            name = self.timeline.names[row]
            others = [pin for pin in self.pins if pin != name]
            self.pins = others if name in self.pins else [*others, name]
            self.pins_changed.emit()
