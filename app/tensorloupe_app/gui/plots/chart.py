"""pyqtgraph plots in the window's theme, for values of any magnitude."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, Qt, Signal
from PySide6.QtGui import QFontMetrics
from PySide6.QtWidgets import QWidget

from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.kit.widgets import column

Span = tuple[float, float]

_SIDES = ("bottom", "left")
_THINNED_FROM = 4000
_FEW_DECADES = 2
_SMOOTH_UP_TO = 600
_DECADE_WITH_TICKS = 45
"""In pixels."""


class _Axis(pg.AxisItem):  # type: ignore[misc]
    """Qt's transforms fail on very large or small numbers, so data are plotted in a `unit`."""

    unit = 1.0
    names: Sequence[str] = ()
    """If there are any, they stand at 0, 1, 2 and so on in place of numbers."""

    def tickValues(self, low: float, high: float, size: float) -> list[tuple[Any, list[float]]]:
        if not self.names:
            return list(super().tickValues(low, high, size))
        widest = max(map(QFontMetrics(self.style["tickFont"]).horizontalAdvance, self.names)) + 14
        every = max(math.ceil(widest * (high - low) / max(size, 1) * self.unit), 1)
        places = (at / self.unit for at in range(0, len(self.names), every))
        return [(every / self.unit, [place for place in places if low <= place <= high])]

    def logTickValues(self, low: float, high: float, size: float, usual: Any) -> list[Any]:
        """The ticks within a decade would run together, where decades are short."""
        if size >= _DECADE_WITH_TICKS * (high - low):
            return list(super().logTickValues(low, high, size, usual))
        whole = [(spacing, ticks) for spacing, ticks in usual if spacing >= 1]
        return whole or [(1.0, list(map(float, range(math.ceil(low), math.floor(high) + 1))))]

    def tickStrings(self, values: Sequence[float], scale: float, spacing: float) -> list[str]:
        if self.names:
            return [self.names[round(value * self.unit)] for value in values]
        if self.logMode:
            span = abs(self.range[1] - self.range[0])
            named = (1, 10) if span > _FEW_DECADES else (1, 2, 5, 10)
            return [
                _power(value) if round(10 ** (value % 1), 6) in named or len(values) < 4 else ""
                for value in values
            ]
        digits = max(4, math.ceil(math.log10(max(map(abs, values), default=1) / spacing + 1)) + 1)
        return [_plain(round(value / spacing) * spacing * self.unit, digits) for value in values]


def _plain(value: float, digits: int) -> str:
    is_whole = 1000 <= abs(value) < 1e10 and math.isclose(value, round(value), rel_tol=1e-15)
    return f"{value:,.0f}" if is_whole else f"{value:.{digits}g}"


def _power(exponent: float) -> str:
    return _plain(10.0 ** max(min(exponent, 308), -320), 3)


class Chart(QWidget):
    """Axis 0 is x and axis 1 is y. On a logarithmic axis, coordinates are powers of ten."""

    zoomed = Signal()
    """By the user."""
    pointed = Signal(object)
    """With the x under the pointer, or None."""
    clicked = Signal(object)
    """With an x."""

    def __init__(self, name: str, *, zoom_y: bool = False, keeps_zoom: bool = False) -> None:
        """If it `keeps_zoom`, an axis that the user has zoomed stays so until `forget_zoom`."""
        super().__init__()
        paint.mark_as_plot(self, name)
        self._axes = [_Axis(side) for side in _SIDES]
        self._view = pg.PlotWidget(
            axisItems=dict(zip(_SIDES, self._axes, strict=True)), enableMenu=False
        )
        self._view.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._view.setMinimumSize(120, 80)
        self._plot = self._view.getPlotItem()
        self._plot.hideButtons()
        menu = self._plot.ctrlMenu  # Unused, and without a parent it would outlive the chart.
        menu.setParent(self, menu.windowFlags())
        self._plot.layout.setContentsMargins(4, 8, 14, 2)
        self._plot.setMouseEnabled(x=True, y=zoom_y)
        self._plot.vb.disableAutoRange()
        self._plot.vb.sigRangeChangedManually.connect(self._tell_zoomed)
        self._plot.scene().sigMouseMoved.connect(self._tell_pointed)
        self._plot.scene().sigMouseClicked.connect(self._tell_clicked)
        self._marker: Any = None
        self._keeps_zoom, self._is_zoomed = keeps_zoom, False
        self._legend = self._plot.addLegend(offset=(-8, 4))
        self._titles = ["", ""]
        for axis in self._axes:
            axis.enableAutoSIPrefix(False)
            axis.setStyle(tickFont=paint.small_font(self), maxTickLevel=1, maxTextLevel=1)
        column(self, self._view)

    @property
    def items(self) -> list[Any]:
        return list(self._plot.listDataItems())

    def lower_legend(self) -> None:
        """To the bottom left, which falling curves leave free."""
        self._legend.setOffset((8, -4))

    def clear(self) -> None:
        self._plot.clear()
        self._marker = None
        self._apply_theme()

    def set_axis(self, axis: int, title: str, span: Span, *, logarithmic: bool = False) -> None:
        """Call it before adding data, which are scaled to suit it."""
        if self._keeps_zoom and self._is_zoomed and self._plot.vb.mouseEnabled()[axis]:
            return
        item, largest = self._axes[axis], max(map(abs, span))
        if item.logMode != logarithmic:
            item.setLogMode(logarithmic)
        item.unit = (
            1.0
            if logarithmic or not largest
            else 10.0 ** max(math.floor(math.log10(largest)), -300)
        )
        low, high = span[0] / item.unit, span[1] / item.unit
        if high - low < 1e-12:
            low, high = low - 0.5, high + 0.5
        self._titles[axis] = title
        self._plot.vb.setRange(**{"xy"[axis] + "Range": (low, high)}, padding=0)
        item.picture = None  # The ticks may read differently over an equal range.
        self._apply_theme()

    def name_places(self, names: Sequence[str]) -> None:
        """Along x, at 0, 1, 2 and so on. Names that have no room are left out."""
        self._axes[0].names, self._axes[0].picture = list(map(text.printable, names)), None
        self._axes[0].setStyle(hideOverlappingLabels=False)  # Or those at the ends would go.

    def forget_zoom(self) -> None:
        self._is_zoomed = False

    def span(self) -> Span:
        """Of x."""
        low, high = self._plot.vb.viewRange()[0]
        return low * self._axes[0].unit, high * self._axes[0].unit

    def zoom(self, factor: float) -> None:
        self._plot.vb.scaleBy(x=1 / factor, y=1 / factor if self._plot.vb.mouseEnabled()[1] else 1)
        self._tell_zoomed()

    def add_steps(self, edges: Array, heights: Array, floor: float, colour: str, name: str) -> None:
        theme = theme_of(self)
        self._plot.plot(
            *self._scaled(edges, heights),
            stepMode="center",
            fillLevel=floor / self._axes[1].unit,
            pen=theme.colour(colour),
            brush=theme.colour(colour, 70),
            name=name or None,
        )

    def add_line(
        self, x: Array, y: Array, colour: str, name: str = "", width: int = 1, alpha: int = 255
    ) -> None:
        pen = pg.mkPen(theme_of(self).colour(colour, alpha), width=width)
        smooth = width > 1 or x.size <= _SMOOTH_UP_TO
        item = self._plot.plot(
            *self._scaled(x, y), pen=pen, connect="finite", name=name or None, antialias=smooth
        )
        if x.size > _THINNED_FROM:
            item.setDownsampling(auto=True, method="peak")
            item.setClipToView(True)

    def add_points(
        self, x: Array, y: Array, colour: str, size: int = 3, alpha: int = 90, symbol: str = "o"
    ) -> None:
        brush = theme_of(self).colour(colour, alpha)
        self._plot.addItem(
            pg.ScatterPlotItem(*self._scaled(x, y), pen=None, brush=brush, size=size, symbol=symbol)
        )

    def mark(self, x: float) -> None:
        """Put the one upright line at `x`."""
        if self._marker is None:
            self._marker = pg.InfiniteLine(pen=theme_of(self).colour("muted"))
            self._plot.addItem(self._marker)
        self._marker.setPos(x / self._axes[0].unit)

    def _scaled(self, x: Array, y: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            return x / self._axes[0].unit, y / self._axes[1].unit

    def _apply_theme(self) -> None:
        theme = theme_of(self)
        self._view.setBackground(theme.colour("base"))
        self._legend.setLabelTextColor(theme.colour("text"))
        for axis, title in zip(self._axes, self._titles, strict=True):
            axis.setPen(theme.colour("border"))
            axis.setTextPen(theme.colour("muted"))
            axis.setLabel(text.printable(title) or None, color=theme.muted)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange:
            self._apply_theme()

    def _tell_zoomed(self, *axes: object) -> None:
        self._is_zoomed = True
        self.zoomed.emit()

    def _tell_pointed(self, point: QPointF) -> None:
        self.pointed.emit(self._plot.vb.mapSceneToView(point).x() * self._axes[0].unit)

    def _tell_clicked(self, event: Any) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self.clicked.emit(
                self._plot.vb.mapSceneToView(event.scenePos()).x() * self._axes[0].unit
            )

    def leaveEvent(self, event: QEvent) -> None:
        self.pointed.emit(None)
