"""How a figure runs with depth, for each role."""

from collections.abc import Sequence

from tensorloupe_app.gui.panels.model.view import ModelView, choice, offer
from tensorloupe_app.gui.plots.depth_plot import Curve, DepthPlot
from tensorloupe_app.gui.requests.model_views import TraceDepth
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.grids import Grid

_HINT = "Click a point to look at its tensor. Where experts share one, it shows the largest."
_FEWEST_LAYERS = 2


class DepthView(ModelView):
    def __init__(self, session: Session) -> None:
        self.plot = DepthPlot()
        self.stack, self.role = choice("The stack of layers"), choice("The roles to show")
        super().__init__(session, "Depth", self.plot, self.stack, self.role)
        self._asked: TraceDepth | None = None
        self._tracer = session.channel(self)
        self._tracer.answered.connect(self._show)
        self.plot.chosen.connect(session.choose)
        self.plot.pointed.connect(self._describe)
        session.sheet_changed.connect(self._take_sheet)
        for box in (self.stack, self.role):
            box.currentIndexChanged.connect(self.refresh)
        session.figures_changed.connect(self.refresh)

    @property
    def _grids(self) -> list[Grid]:
        grids = self.session.sheet.grids if self.session.sheet else ()
        return [grid for grid in grids if not grid.is_list and len(grid.layers) >= _FEWEST_LAYERS]

    @property
    def applies(self) -> bool:
        return bool(self._grids)

    def _take_sheet(self) -> None:
        self._tracer.drop()
        self.plot.spot, self.plot.curves = None, ()
        self.refresh()

    def refresh(self) -> None:
        sheet, grids = self.session.sheet, self._grids
        if not (sheet and grids and self.isVisible()):
            return
        offer(self.measure, (measure.title for measure in sheet.MEASURES))
        offer(self.stack, (grid.title for grid in grids))
        grid, measure = (
            grids[self.stack.currentIndex()],
            sheet.MEASURES[self.measure.currentIndex()],
        )
        offer(self.role, ["all matrices", *grid.roles])
        role = self.role.currentIndex() - 1 if self.role.currentIndex() else None
        self._asked = TraceDepth(sheet, grid, measure, role)
        self._tracer.send(self._asked)

    def _show(self, curves: Sequence[Curve]) -> None:
        if asked := self._asked:
            self.plot.setProperty("title", f"{asked.measure.title} by layer, in {asked.grid.title}")
            self.plot.show_curves(curves, asked.grid.layers, asked.measure, self.range.ends)
            self._describe(self.plot.spot)

    def _describe(self, spot: tuple[int, int] | None) -> None:
        sheet, (row, number) = self.session.sheet, self.plot.described(spot) if spot else (-1, "")
        if sheet is None or row < 0:
            self.told.emit(_HINT)
        else:
            about = "≈ " * sheet.is_sampled(row)
            self.told.emit(f"{sheet.names[row]} · {self.measure.currentText()} {about}{number}")
