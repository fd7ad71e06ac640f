"""The tab of a run: a page with a map over steps, a step slider and curves."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from tensorloupe.api.sources import Source
from tensorloupe.history.figures import Step
from tensorloupe.system.paths import split_source
from tensorloupe.tensor import text
from tensorloupe_app.gui.dialogs.steps import StepsDialog
from tensorloupe_app.gui.kit.widgets import button
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.panels.run.curves import CurvesPanel
from tensorloupe_app.gui.panels.run.step_bar import StepBar
from tensorloupe_app.gui.panels.run.step_map import StepMapPanel
from tensorloupe_app.gui.session.stepping import SteppedSession
from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.sheets.run import RunSheet
from tensorloupe_app.gui.titles import short_names


class RunPage(Page):
    WHOLE = "‹ Whole run"
    LAYOUT = "run-"
    STAGE_SHARE = 68

    wanted = Signal(object, object)
    """With one or two sources for a page of their own, and the tensor to choose there."""
    told = Signal(str)

    def __init__(self, session: SteppedSession, settings: Settings) -> None:
        self.run = session
        self.steps_map = StepMapPanel(session)
        super().__init__(session, settings, self.steps_map)
        self.curves = CurvesPanel(session)
        self.lists.insertTab(0, self.curves, "Curves")
        self.lists.setCurrentIndex(0)
        self.corner.addWidget(self.curves.controls)
        self.step_bar = StepBar(session, *self._step_buttons())
        self.upper.addWidget(self.step_bar)
        self.steps_map.comparison_asked.connect(self.open_steps)
        self.lists.currentChanged.connect(self._show_controls)

    def _step_buttons(self) -> tuple[QWidget, ...]:
        return button("Open step", self.open_step), button("Compare…", self.ask_for_steps)

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.run.given

    @property
    def title(self) -> str:
        given = self.run.given
        return " … ".join(short_names([given[0], given[-1]] if len(given) > 1 else given))

    @property
    def _sides(self) -> str:
        return self.title

    @property
    def _whole_caption(self) -> str:
        sheet, steps = self.run.sheet, self._steps
        if len(steps) < 2 or not isinstance(sheet, RunSheet):
            return ""
        span = f"{steps[0].number:,} to {steps[-1].number:,}"
        return f"{text.counted(len(steps), sheet.STEP)}, from {span}"

    @property
    def _steps(self) -> tuple[Step, ...]:
        return self.run.timeline.steps if self.run.timeline else ()

    def refresh(self) -> None:
        super().refresh()
        self.curves.refresh()

    def zoom(self, factor: float | None) -> None:
        if self.curves.hasFocus():
            self.curves.curves.zoom(factor)
        else:
            super().zoom(factor)

    def holds(self, path: Path) -> bool:
        """Whether it is a file of one of the steps, most of which are not open."""
        homes = (split_source(step.source)[0] for step in self._steps if step.source)
        return path.exists() and any(path.resolve().is_relative_to(h.resolve()) for h in homes)

    def show_curves(self) -> None:
        self.lists.setCurrentWidget(self.curves)
        self.curves.setFocus()

    def keep_curve(self) -> None:
        """Of the chosen tensor, or else of the one at the map's cursor."""
        shown, row = self.steps_map.map, self.run.row
        if row is None and shown.cursor_cell:
            row = int(shown.rows[shown.cursor_cell[0]])
        if row is None:
            self.told.emit("Choose a tensor to keep its curve.")
        self.run.toggle_pin(row)

    def move_by(self, steps: int) -> None:
        self.run.go_to_step(self.run.column + steps)

    def open_step(self) -> None:
        self.open_steps(self.run.column)

    def compare_with_last(self) -> None:
        if (before := self._before()) is None:
            self.told.emit("There is no earlier step to compare with.")
        else:
            self.open_steps(before, self.run.column)

    def ask_for_steps(self) -> None:
        if (timeline := self.run.timeline) is None:
            return
        before, at = self._before(), self.run.column
        pair = (at, len(timeline.steps) - 1) if before is None else (before, at)
        dialog = StepsDialog(self, timeline.steps, *pair)
        if dialog.exec() and (now := self.run.timeline):
            numbers = (timeline.steps[box.currentIndex()].number for box in dialog.sides)
            self.open_steps(*map(now.column_of, numbers))
        dialog.deleteLater()

    def open_steps(self, *columns: int) -> None:
        """One as a snapshot, or two as a comparison."""
        timeline, row = self.run.timeline, self.run.row
        if timeline is None:
            return
        steps = [timeline.steps[column] for column in columns]
        if gone := next((step for step in steps if step.source is None), None):
            self.told.emit(f"Step {gone.number:,} cannot be opened. {gone.problem}".strip())
        elif len(set(columns)) < len(columns):
            self.told.emit("Choose two different steps to compare.")
        else:
            chosen = None if row is None else timeline.names[row]
            self.wanted.emit([step.source for step in steps], chosen)

    def _before(self) -> int | None:
        """The latest earlier step that is whole."""
        steps = self._steps
        earlier = range(min(self.run.column, len(steps)) - 1, -1, -1)
        return next((at for at in earlier if steps[at].source and not steps[at].problem), None)

    def _show_controls(self) -> None:
        self.curves.controls.setVisible(self.lists.currentWidget() is self.curves)
