"""The whole model as a map of layer by role, coloured by one of its figures."""

import numpy as np
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QPushButton, QScrollArea, QWidget

from tensorloupe.report.view.scales import written
from tensorloupe.tensor import text
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.kit.widgets import Line, column, label, row
from tensorloupe_app.gui.plots.model_map import ModelMap, Spot
from tensorloupe_app.gui.requests.overview import Shade, Shading
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.grids import Legend

_HINT = "Click a cell to look at its tensor."


class Overview(QWidget):
    """What a page shows while no tensor is chosen: a sentence, a map, and a line that reads it."""

    def __init__(self, plot: QWidget) -> None:
        super().__init__()
        self.measure = QComboBox()
        self.measure.setAccessibleName("Colour the map by")
        self.measure.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.sentence = label(wrap=True)
        self.sentence.setMinimumWidth(100)
        self.readout = Line("muted")
        self.tokens = QPushButton("Tokens…")
        self.tokens.setToolTip("List the tokens by how far they moved")
        self.tokens.hide()
        top = row(self.sentence, self.tokens, label("colour by", "muted"), self.measure, grow=0)
        top.setObjectName("header")
        column(self, top, plot, row(self.readout)).setStretch(1, 1)
        self.measure.currentIndexChanged.connect(self.refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()

    def refresh(self) -> None:
        """Colour the map anew."""

    def zoom(self, factor: float | None) -> None:
        """By a factor; with None, back to the start."""


class OverviewPanel(Overview):
    def __init__(self, session: Session) -> None:
        self.map = ModelMap()
        scroller = QScrollArea()
        scroller.setObjectName("plain")
        scroller.setWidgetResizable(True)
        scroller.setWidget(self.map)
        scroller.setFocusProxy(self.map)
        super().__init__(scroller)
        self._session = session
        self._shader = session.channel(self)
        self._shader.answered.connect(self._show)
        self.map.chosen.connect(session.choose)
        self.map.pointed.connect(self._describe)
        session.sheet_changed.connect(self._take_sheet)
        for signal in (session.figures_changed, session.shown_changed, session.state_changed):
            signal.connect(self.refresh)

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
        self.tokens.setVisible(sheet.embedding is not None)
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
        number = written(float(sheet.figure(measure.figure)[row]), measure)
        return f"≈ {number}" if number and sheet.is_sampled(row) else number

    def _describe(self, spot: Spot | None) -> None:
        sheet = self._session.sheet
        shaded = self.map.shaded[spot.grid] if spot else None
        if not (sheet and spot and shaded) or (row := int(shaded.leaders[spot[1:]])) < 0:
            self.readout.set(_HINT)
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
        self.readout.set(" · ".join(filter(None, parts)))
