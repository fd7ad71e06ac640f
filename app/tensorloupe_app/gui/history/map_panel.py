"""The whole run: its story, above the map of tensor by step."""

import numpy as np
from PySide6.QtCore import Qt, QTimer, Signal

from tensorloupe.tensor import text
from tensorloupe.tensor.planes import Cell
from tensorloupe_app.gui.history.measures import chosen_of
from tensorloupe_app.gui.history.session import RunSession
from tensorloupe_app.gui.history.shading import ShadeSteps, StepShading
from tensorloupe_app.gui.history.step_map import StepMap
from tensorloupe_app.gui.models.sheet import Measure
from tensorloupe_app.gui.panels.overview import Overview
from tensorloupe_app.gui.theme import theme_of
from tensorloupe_app.gui.widgets import Covered

_HINT = (
    "Click a cell to look at its tensor; with Ctrl, to keep its curve; with Shift, to compare "
    "its step. The wheel zooms."
)
_REPAINT_MS = 25


class StepMapPanel(Overview):
    comparison_asked = Signal(object, object)
    """With two columns."""

    def __init__(self, session: RunSession) -> None:
        self.map = StepMap()
        self._cover = Covered(self.map)
        self._session = session
        super().__init__(self._cover)
        self.hint = _HINT
        self._asked = self.map.rows
        self._chosen_measure()
        self._shader = session.channel(self)
        self._shader.answered.connect(self._show)
        self._timer = QTimer(self, singleShot=True, interval=_REPAINT_MS)
        self._timer.timeout.connect(self._ask)
        self.map.moved.connect(self._ask_soon)
        self.map.hovered.connect(self._describe)
        self.map.chosen.connect(self._choose)
        self.map.step_chosen.connect(session.go_to_step)
        session.timeline_changed.connect(self.refresh)
        session.shown_changed.connect(self.refresh)
        session.step_changed.connect(self._show_step)

    def refresh(self) -> None:
        session, sheet = self._session, self._session.sheet
        if not self.isVisible():
            return
        rows = np.flatnonzero(session.in_view())
        self.sentence.setText(text.printable(sheet.sentence) if sheet else "")
        self.map.measure = self._chosen_measure()
        self.map.show_rows(sheet, session.timeline, rows)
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
        return chosen_of(self.measure, self._session.measures, self._session.measures[0])

    def _show_step(self) -> None:
        self.map.show_column(self._session.column, insist=not self._session.keeps_to_latest)

    def _ask_soon(self) -> None:
        if not self._timer.isActive():
            self._timer.start()

    def _ask(self) -> None:
        """A picture under way is awaited, or a run that grows fast would never get one."""
        shown = self.map
        if self._shader.busy:
            self._timer.start()
        elif shown.timeline and shown.rows.size:
            self._asked = shown.rows
            frame = shown.view.frame()
            self._shader.send(
                ShadeSteps(shown.timeline, shown.measure, shown.rows, frame, theme_of(self))
            )

    def _show(self, shading: StepShading) -> None:
        if np.array_equal(self._asked, self.map.rows):
            self.map.shading = shading
            self.map.update()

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
            session.toggle_pin(row)
        elif modifiers & Qt.KeyboardModifier.ShiftModifier:
            self.comparison_asked.emit(*sorted((session.column, cell[1])))
        else:
            session.go_to_step(cell[1])
            session.choose(row)
