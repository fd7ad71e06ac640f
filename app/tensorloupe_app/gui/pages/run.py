"""The tab of a run: a page with a map over steps, a step slider and curves."""

from pathlib import Path

from PySide6.QtWidgets import QPushButton, QWidget

from tensorloupe.history.figures import Step
from tensorloupe.storage.source import Source
from tensorloupe.tensor import text
from tensorloupe_app.gui.dialogs.steps import StepsDialog
from tensorloupe_app.gui.kit.widgets import button
from tensorloupe_app.gui.pages.actions import Need
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.panels.run.curves import CurvesPanel
from tensorloupe_app.gui.panels.run.step_bar import StepBar
from tensorloupe_app.gui.panels.run.step_map import StepMapPanel
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.sheets.run import RunSheet
from tensorloupe_app.gui.titles import short_names


class RunPage(Page):
    WHOLE = "Whole run"
    LAYOUT = "run-"
    STAGE_SHARE = 68
    ZOOMS_WHOLE = True

    def __init__(self, session: Session, settings: Settings) -> None:
        self._cursor = cursor = session.cursor
        self.steps_map = StepMapPanel(session)
        super().__init__(session, settings, self.steps_map)
        self.curves = CurvesPanel(session)
        self.lists.insertTab(0, self.curves, "Curves")
        self.lists.setCurrentIndex(0)
        self.corner.addWidget(self.curves.controls)
        self.as_survey = QPushButton("As a survey")
        self.step_bar = StepBar(session, *self._step_buttons(), self.as_survey)
        self.as_survey.setVisible(len(self.sources) > 2)
        self.upper.addWidget(self.step_bar)
        self.steps_map.comparison_asked.connect(self.open_steps)
        self.lists.currentChanged.connect(self._show_controls)
        self.commands |= {
            "slider": self.step_bar.slider.setFocus,
            "next step": lambda: self.move_by(1),
            "previous step": lambda: self.move_by(-1),
            "first step": lambda: cursor.go_to_step(0),
            "latest step": lambda: cursor.go_to_step(None),
            "curves": self.show_curves,
            "keep curve": self.keep_curve,
            "as model": self.open_as_model,
            "open step": self.open_step,
            "compare with last": self.compare_with_last,
            "compare steps": self.ask_for_steps,
        }

    @property
    def _offers(self) -> set[Need]:
        return {"values", "run", "checkpoints"}

    def _step_buttons(self) -> tuple[QWidget, ...]:
        return button("Open step", self.open_step), button("Compare…", self.ask_for_steps)

    @property
    def title(self) -> str:
        given = self.sources
        return " … ".join(short_names([given[0], given[-1]] if len(given) > 1 else given))

    @property
    def _sides(self) -> str:
        return self.title

    @property
    def _whole_caption(self) -> str:
        sheet, steps = self.session.sheet, self._steps
        if len(steps) < 2 or not isinstance(sheet, RunSheet):
            return ""
        span = f"{steps[0].number:,} to {steps[-1].number:,}"
        return f"{text.counted(len(steps), sheet.STEP)}, from {span}"

    @property
    def _steps(self) -> tuple[Step, ...]:
        return self._cursor.timeline.steps if self._cursor.timeline else ()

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
        sources = (Source.of(step.source) for step in self._steps if step.source)
        homes = (source.path for source in sources if source.kind == "path")
        return path.exists() and any(path.resolve().is_relative_to(h.resolve()) for h in homes)

    def show_curves(self) -> None:
        self.lists.setCurrentWidget(self.curves)
        self.curves.setFocus()

    def keep_curve(self) -> None:
        """Of the chosen tensor, or else of the one at the map's cursor."""
        shown, row = self.steps_map.map, self.session.row
        if row is None and shown.cursor_cell:
            row = int(shown.rows[shown.cursor_cell[0]])
        if row is None:
            self.told.emit("Choose a tensor to keep its curve.")
        self._cursor.toggle_pin(row)

    def move_by(self, steps: int) -> None:
        self._cursor.go_to_step(self._cursor.column + steps)

    def open_as_model(self) -> None:
        """A run's folder gives one version of its model, and offers the others."""
        self.wanted.emit(self.sources if len(self.sources) == 1 else self.session.sources, None)

    def open_step(self) -> None:
        self.open_steps(self._cursor.column)

    def compare_with_last(self) -> None:
        if (before := self._before()) is None:
            self.told.emit("There is no earlier step to compare with.")
        else:
            self.open_steps(before, self._cursor.column)

    def ask_for_steps(self) -> None:
        if (timeline := self._cursor.timeline) is None:
            return
        before, at = self._before(), self._cursor.column
        pair = (at, len(timeline.steps) - 1) if before is None else (before, at)
        dialog = StepsDialog(self, timeline.steps, *pair)
        if dialog.exec() and (now := self._cursor.timeline):
            numbers = (timeline.steps[box.currentIndex()].number for box in dialog.sides)
            self.open_steps(*map(now.column_of, numbers))
        dialog.deleteLater()

    def open_steps(self, *columns: int) -> None:
        """One as a snapshot, or two as a comparison."""
        timeline, row = self._cursor.timeline, self.session.row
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
        earlier = range(min(self._cursor.column, len(steps)) - 1, -1, -1)
        return next((at for at in earlier if steps[at].source and not steps[at].problem), None)

    def _show_controls(self) -> None:
        self.curves.controls.setVisible(self.lists.currentWidget() is self.curves)
