"""The whole model as a map of layer by role, coloured by one of its figures."""

import numpy as np
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QScrollArea, QWidget

from tensorloupe.tensor import text
from tensorloupe_app.gui.models.grids import Legend
from tensorloupe_app.gui.plots.model_map import ModelMap, Spot
from tensorloupe_app.gui.requests.overview import Shade, Shading
from tensorloupe_app.gui.session import Session
from tensorloupe_app.gui.theme import theme_of
from tensorloupe_app.gui.widgets import Line, column, label, row

_HINT = "Click a cell to look at its tensor."


class OverviewPanel(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.map = ModelMap()
        self.measure = QComboBox()
        self.measure.setAccessibleName("Colour the map by")
        self.measure.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.sentence = label(wrap=True)
        self._readout = Line("muted")
        scroller = QScrollArea()
        scroller.setObjectName("plain")
        scroller.setWidgetResizable(True)
        scroller.setWidget(self.map)
        scroller.setFocusProxy(self.map)
        top = row(self.sentence, label("colour by", "muted"), self.measure, grow=0)
        top.setObjectName("header")
        self.sentence.setMinimumWidth(100)
        column(self, top, scroller, row(self._readout)).setStretch(1, 1)

        self._shader = session.channel(self)
        self._shader.answered.connect(self._show)
        self.map.chosen.connect(session.choose)
        self.map.pointed.connect(self._describe)
        self.measure.currentIndexChanged.connect(self.refresh)
        session.sheet_changed.connect(self._take_sheet)
        for signal in (session.figures_changed, session.shown_changed, session.state_changed):
            signal.connect(self.refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()

    def _take_sheet(self) -> None:
        self._shader.drop()
        self.map.show_grids((), Legend(), str)
        if (sheet := self._session.sheet) and not self.measure.count():
            self.measure.addItems([measure.title for measure in sheet.MEASURES])
        self.refresh()

    def refresh(self) -> None:
        sheet = self._session.sheet
        if sheet is None or not self.isVisible():
            return
        self.sentence.setText(text.printable(sheet.sentence))
        measure = sheet.MEASURES[self.measure.currentIndex()]
        self._shader.send(Shade(sheet, measure, self._session.in_view(), theme_of(self)))

    def _show(self, shading: Shading) -> None:
        self.map.show_grids(*shading, self._number)
        self._describe(self.map.spot)

    def _number(self, row: int) -> str:
        sheet = self._session.sheet
        if sheet is None:
            return ""
        measure = sheet.MEASURES[self.measure.currentIndex()]
        value = float(sheet.figure(measure.figure)[row])
        if np.isnan(value):
            return ""
        written = (
            text.percent(value)
            if measure.is_share
            else text.number(int(value) if value.is_integer() and abs(value) < 1e9 else value)
        )
        return written if sheet.exact[row] else f"≈ {written}"

    def _describe(self, spot: Spot | None) -> None:
        sheet = self._session.sheet
        shaded = self.map.shaded[spot.grid] if spot else None
        if not (sheet and spot and shaded) or (row := int(shaded.leaders[spot[1:]])) < 0:
            self._readout.set(_HINT)
            return
        mark, number = shaded.marks[spot[1:]], self._number(row)
        sharing = np.count_nonzero(
            shaded.grid.cells == spot.layer * len(shaded.grid.roles) + spot.role
        )
        parts = (
            sheet.names[row],
            number and f"{self.measure.currentText()} {number}",
            sheet.MARKS[mark - 1].meaning if mark else "",
            text.shape(sheet.arrays[row].shape),
            f"the most notable of {sharing:,} tensors in this cell" if sharing > 1 else "",
        )
        self._readout.set(" · ".join(filter(None, parts)))
