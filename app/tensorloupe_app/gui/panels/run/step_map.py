"""The whole run: its story, above the map of tensor by step."""

from copy import copy

import numpy as np
from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QComboBox

from tensorloupe.report.view.scales import Measure
from tensorloupe.tensor.planes import Cell
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.kit.widgets import Covered, column, label, row
from tensorloupe_app.gui.panels.overview import Overview
from tensorloupe_app.gui.panels.run.measure_box import chosen_of
from tensorloupe_app.gui.plots.painting import StepShading
from tensorloupe_app.gui.plots.step_map import StepMap
from tensorloupe_app.gui.requests.step_map import ShadeSteps
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.sheet import Sheet

_HINT = (
    "Click a cell to look at its tensor; with Ctrl, to keep its curve; with Shift, to compare "
    "its step. The wheel zooms."
)
_REPAINT_MS = 25


class StepMapPanel(Overview):
    comparison_asked = Signal(object, object)
    """With two columns."""

    def __init__(self, session: Session) -> None:
        self.map = StepMap()
        self._cover = Covered(self.map)
        self._session = session
        super().__init__()
        self.measure = QComboBox()
        self.measure.setAccessibleName("Colour the map by")
        self.measure.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        footer = row(self.readout, label("colour by", "muted"), self.measure, margins=(8, 2, 8, 3))
        column(self, self.verdict, self._cover, footer).setStretch(1, 1)
        self.measure.currentIndexChanged.connect(self.refresh)
        self.hint = _HINT
        self._sheet: Sheet | None = None
        self._asked: ShadeSteps | None = None
        self._chosen_measure()
        self._shader = session.channel(self)
        self._shader.answered.connect(self._show)
        self._timer = QTimer(self, singleShot=True, interval=_REPAINT_MS)
        self._timer.timeout.connect(self._ask)
        self.map.moved.connect(self._ask_soon)
        self.map.hovered.connect(self._describe)
        self.map.chosen.connect(self._choose)
        self.map.step_chosen.connect(session.cursor.go_to_step)
        session.cursor.timeline_changed.connect(self.refresh)
        session.shown_changed.connect(self.refresh)
        session.cursor.step_changed.connect(self._show_step)

    def refresh(self) -> None:
        session, sheet = self._session, self._session.sheet
        if not self.isVisible():
            return
        rows = np.flatnonzero(session.in_view())
        if sheet:
            self.verdict.show_sheet(sheet)
        shown, measure = self.map, self._chosen_measure()
        is_same = (sheet, measure) == (self._sheet, shown.measure) and np.array_equal(
            rows, shown.rows
        )
        if is_same and shown.shading and session.cursor.timeline is not shown.timeline:
            self._ask_soon()  # New steps appear together with their picture, and not blank first.
            return
        self._sheet, shown.measure = sheet, measure
        shown.setProperty("title", f"{measure.title} by tensor and step")
        shown.show_rows(sheet, session.cursor.timeline, rows)
        empty = "No tensor passes the filter." if session.shown is not None else "No tensors yet."
        self._cover.say("" if rows.size else empty)
        self._show_step()
        self._describe(self.map.cursor_cell)

    def zoom(self, factor: float | None) -> None:
        if factor:
            self.map.zoom(factor)
        else:
            self.map.fit()

    def _chosen_measure(self) -> Measure:
        return chosen_of(
            self.measure, self._session.cursor.measures, self._session.cursor.measures[0]
        )

    def _show_step(self) -> None:
        column = min(self._session.cursor.column, self.map.view.shape[1] - 1)
        self.map.show_column(column, insist=not self._session.cursor.keeps_to_latest)

    def _ask_soon(self) -> None:
        if not self._timer.isActive():
            self._timer.start()

    def _ask(self) -> None:
        """A picture under way is awaited, or a run that grows fast would never get one."""
        session, shown = self._session, self.map
        timeline = session.cursor.timeline if session.sheet is self._sheet else None
        if self._shader.busy:
            self._timer.start()
        elif timeline and shown.rows.size:
            view = copy(shown.view)
            follows = session.cursor.keeps_to_latest and shown.column in view.visible(1)
            view.reshape((shown.rows.size, len(timeline.steps)))
            if follows and timeline is not shown.timeline:
                view.reveal(1, session.cursor.column)
            self._asked = ShadeSteps(
                timeline, shown.measure, shown.rows, view.frame(), theme_of(self)
            )
            self._shader.send(self._asked)

    def _show(self, shading: StepShading) -> None:
        asked, shown = self._asked, self.map
        if asked is None or not np.array_equal(asked.rows, shown.rows):
            return
        if (
            asked.timeline is not shown.timeline
            and self._sheet
            and self._sheet.names is asked.timeline.names
        ):
            shown.show_rows(self._sheet, asked.timeline, shown.rows)
            self._show_step()
            self._describe(shown.cursor_cell)
            if (
                asked.timeline is self._session.cursor.timeline
                and shown.view.frame() == asked.frame
            ):
                self._timer.stop()
        shown.shading = shading
        shown.update()

    def _describe(self, cell: Cell | None) -> None:
        shown = self.map
        if cell is None or shown.timeline is None:
            self.readout.set(self.hint, "muted")
        else:
            row = int(shown.rows[cell[0]])
            self.readout.set(shown.timeline.describe(shown.measure, row, cell[1]), "")

    def _choose(self, cell: Cell, modifiers: Qt.KeyboardModifier) -> None:
        session, row = self._session, int(self.map.rows[cell[0]])
        if modifiers & Qt.KeyboardModifier.ControlModifier:
            session.cursor.toggle_pin(row)
        elif modifiers & Qt.KeyboardModifier.ShiftModifier:
            self.comparison_asked.emit(*sorted((session.cursor.column, cell[1])))
        else:
            session.cursor.go_to_step(cell[1])
            session.choose(row)
