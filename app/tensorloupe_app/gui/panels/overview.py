"""The whole model as a map of layer by role, coloured by one of its figures."""

import numpy as np
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QScrollArea, QWidget

from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.models.grids import Grid
from tensorloupe_app.gui.models.sheet import Measure, Sheet
from tensorloupe_app.gui.plots import colours
from tensorloupe_app.gui.plots.model_map import Legend, ModelMap, Shaded, Spot
from tensorloupe_app.gui.session import Session
from tensorloupe_app.gui.theme import theme_of
from tensorloupe_app.gui.widgets import Line, column, label, row

_HINT = "Click a cell to look at its tensor."
_LOGARITHMIC_FROM = 30
_TAIL = 0.02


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

        self.map.chosen.connect(session.choose)
        self.map.pointed.connect(self._describe)
        self.measure.currentIndexChanged.connect(self.refresh)
        session.sheet_changed.connect(self._take_sheet)
        for signal in (session.figures_changed, session.shown_changed, session.state_changed):
            signal.connect(self.refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()

    def _take_sheet(self) -> None:
        self.map.show_grids((), Legend(), str)
        if (sheet := self._session.sheet) and not self.measure.count():
            self.measure.addItems([measure.title for measure in sheet.MEASURES])
        self.refresh()

    def refresh(self) -> None:
        sheet = self._session.sheet
        if sheet is None or not self.isVisible():
            return
        said = (
            sheet.conclusion.sentence if sheet.conclusion else "Not every value has been read yet."
        )
        self.sentence.setText(text.printable(said))
        measure = sheet.MEASURES[self.measure.currentIndex()]
        values, marks, lit = sheet.figure(measure.figure), sheet.marks(), self._session.in_view()
        shares, legend = self._scale(values, values[(marks == 0) & lit], measure)
        # A shared cell shows a tensor that is in view, then the gravest mark, then the largest.
        sizes = np.nan_to_num(np.abs(shares - 0.5) if measure.signed else shares, nan=-0.1).clip(
            -0.1, 1
        )
        scores = 100 * lit + 2 * np.where(marks == sheet.QUIET_MARK, -1, marks) + sizes
        shaded = [
            self._shaded(grid, scores, shares, marks, lit, legend, sheet) for grid in sheet.grids
        ]
        self.map.show_grids(shaded, legend._replace(marks=sheet.MARKS), self._number)
        self._describe(self.map.spot)

    def _scale(self, values: Array, basis: Array, measure: Measure) -> tuple[Array, Legend]:
        """Each value's place on a robust scale, from 0 to 1; logarithmic over a wide range."""
        theme, write = theme_of(self), text.percent if measure.is_share else text.number
        basis = basis[np.isfinite(basis)]
        stops = theme.diverging if measure.signed else theme.sequential
        sizes = np.abs(basis[basis != 0])
        if not sizes.size:
            return values * 0 + 0.5 * measure.signed, Legend(stops, (write(0.0), write(0.0)))
        low = float(np.quantile(sizes, _TAIL, method="lower"))
        high = float(np.quantile(sizes, 1 - _TAIL, method="higher"))
        top = ("≥ " if sizes.max() > high else "") + write(high)
        with np.errstate(all="ignore"):
            if measure.signed:
                return values / high / 2 + 0.5, Legend(stops, (write(-high), write(high)))
            if high / low < _LOGARITHMIC_FROM:
                return values / high, Legend(stops, (write(0.0), top))
            shares = (np.log(values) - np.log(low)) / (np.log(high) - np.log(low))
        return shares, Legend(stops, (f"log scale  {write(low)}", top))

    def _shaded(
        self,
        grid: Grid,
        scores: Array,
        shares: Array,
        marks: Array,
        lit: Array,
        legend: Legend,
        sheet: Sheet,
    ) -> Shaded:
        theme, leaders = theme_of(self), grid.leaders(scores)
        own = np.where(leaders >= 0, marks[leaders], 0)
        rgba = colours.shade(shares[leaders], legend.stops)
        rgba[np.isnan(shares[leaders])] = colours.rgba(theme.window)
        for number, mark in enumerate(sheet.MARKS, 1):
            rgba[own == number] = colours.rgba(getattr(theme, mark.colour))
        base, dimmed = colours.rgba(theme.base), ~lit[leaders]
        rgba[dimmed] = (0.15 * rgba[dimmed] + 0.85 * base).round()
        rgba[leaders < 0] = base
        return Shaded(grid, leaders, rgba, own)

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
