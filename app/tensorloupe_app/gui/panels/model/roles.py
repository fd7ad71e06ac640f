"""The whole model as a map of layer by role, coloured by one of its figures."""

import numpy as np
from PySide6.QtWidgets import QScrollArea

from tensorloupe.report.view.scales import written
from tensorloupe.tensor import text
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.panels.model.view import ModelView, choice, offer
from tensorloupe_app.gui.plots.model_map import ModelMap, Spot
from tensorloupe_app.gui.requests.overview import SCALINGS, Shade, Shading
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.grids import Legend

_HINT = "Click a cell to look at its tensor."


class RolesView(ModelView):
    def __init__(self, session: Session) -> None:
        self.map, self.scaling = ModelMap(), choice("How the colours are scaled")
        scroller = QScrollArea()
        scroller.setObjectName("plain")
        scroller.setWidgetResizable(True)
        scroller.setWidget(self.map)
        scroller.setFocusProxy(self.map)
        super().__init__(session, "Roles", scroller, self.scaling)
        self.scaling.addItems(SCALINGS)
        self._shader = session.channel(self)
        self._shader.answered.connect(self._show)
        self.map.chosen.connect(session.choose)
        self.map.pointed.connect(self._describe)
        self.scaling.currentIndexChanged.connect(self.refresh)
        session.sheet_changed.connect(self._take_sheet)
        for signal in (session.figures_changed, session.shown_changed, session.state_changed):
            signal.connect(self.refresh)

    @property
    def applies(self) -> bool:
        return self.session.sheet is None or self.session.sheet.IS_MODEL

    def _take_sheet(self) -> None:
        self._shader.drop()
        self.map.show_grids((), Legend(), str)
        if sheet := self.session.sheet:
            offer(self.measure, (measure.title for measure in sheet.MEASURES))
        self.refresh()

    def refresh(self) -> None:
        sheet = self.session.sheet
        if sheet is None or not (self.applies and self.isVisible()):
            return
        measure = sheet.MEASURES[self.measure.currentIndex()]
        scaling, lit = SCALINGS[self.scaling.currentIndex()], self.session.in_view()
        self.range.setEnabled(scaling == SCALINGS[0])
        self.map.setProperty("title", f"{measure.title} by layer and role")
        self._shader.send(Shade(sheet, measure, lit, theme_of(self), scaling, self.range.ends))

    def _show(self, shading: Shading) -> None:
        self.map.show_grids(*shading, self._number)
        self._describe(self.map.spot)

    def _number(self, row: int) -> str:
        sheet = self.session.sheet
        if sheet is None:
            return ""
        measure = sheet.MEASURES[self.measure.currentIndex()]
        number = written(float(sheet.figure(measure.figure)[row]), measure)
        return f"≈ {number}" if number and sheet.is_sampled(row) else number

    def _describe(self, spot: Spot | None) -> None:
        sheet = self.session.sheet
        shaded = self.map.shaded[spot.grid] if spot else None
        if not (sheet and spot and shaded) or (row := int(shaded.leaders[spot[1:]])) < 0:
            self.told.emit(_HINT)
            return
        mark, number = shaded.marks[spot[1:]], self._number(row)
        sharing = np.count_nonzero(
            shaded.grid.cells == spot.layer * len(shaded.grid.roles) + spot.role
        )
        parts = (
            sheet.names[row],
            number and f"{self.measure.currentText()} {number}",
            sheet.MARKS[mark - 1].meaning if mark else sheet.badge(row, row + 1).full,
            text.shape(sheet.arrays[row].shape),
            f"the most notable of {sharing:,} tensors in this cell" if sharing > 1 else "",
        )
        self.told.emit(" · ".join(filter(None, parts)))
