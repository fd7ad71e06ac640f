"""One curve for each role over the layers, each with its name at its end."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from tensorloupe.report.view.scales import LOGARITHMIC_FROM, RELATIVE_CHANGE, Measure, written
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.plots.pointable import Pointable
from tensorloupe_app.gui.plots.viewport import ticks

_COLOURS = ("accent", "side_b", "added", "removed", "critical", "warning", "muted")
_LONGEST_NAME = 260
_TICKS = 6


class Curve(NamedTuple):
    role: str
    figures: Array
    rows: Array
    """The sheet's, for each layer."""
    style: int


def round_levels(low: float, high: float) -> list[float]:
    """For the ticks of a linear axis."""
    gap = max(high / _TICKS - low / _TICKS, 1e-300)
    power = 10.0 ** math.floor(math.log10(gap))
    gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= gap)
    return [at * gap for at in range(math.ceil(low / gap), math.floor(high / gap) + 1)]


def colour_of(widget: QWidget, style: int) -> QColor:
    return theme_of(widget).colour(_COLOURS[style % len(_COLOURS)])


class DepthPlot(Pointable[tuple[int, int]]):
    """A spot is a curve's and a layer's number. It is `chosen` with one of the sheet's rows."""

    def __init__(self) -> None:
        super().__init__("Depth")
        self.setMinimumSize(240, 150)
        self.curves: Sequence[Curve] = ()
        self.layers: Sequence[str] = ()
        self._measure, self._span, self._is_logarithmic = RELATIVE_CHANGE, (0.0, 1.0), False

    def show_curves(
        self,
        curves: Sequence[Curve],
        layers: Sequence[str],
        measure: Measure,
        ends: tuple[float, float] | None,
    ) -> None:
        if (len(curves), layers) != (len(self.curves), self.layers):
            self.spot = None
        self.curves, self.layers, self._measure = curves, layers, measure
        known = np.concatenate([np.empty(0), *(c.figures[np.isfinite(c.figures)] for c in curves)])
        low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 1.0)
        self._is_logarithmic = not ends and 0 < LOGARITHMIC_FROM * low <= high
        if self._is_logarithmic:
            self._span = math.floor(math.log10(low)), math.ceil(math.log10(high))
        else:
            low, high = ends or (min(low, 0.0), max(high, 0.0))
            self._span = low, high if high > low else low + 1
        self.update()

    @property
    def area(self) -> QRectF:
        metrics = self.fontMetrics()
        names = max((metrics.horizontalAdvance(c.role) for c in self.curves), default=0)
        left, line = metrics.horizontalAdvance("0.000e-00") + metrics.height() + 8, metrics.height()
        right = min(names, _LONGEST_NAME, self.width() // 3) + 30
        return QRectF(left, line, self.width() - left - right, self.height() - 3 * line - 10)

    def points(self, figures: Array) -> tuple[Array, Array]:
        area, (low, high) = self.area, self._span
        with np.errstate(all="ignore"):
            heights = np.log10(figures) if self._is_logarithmic else figures
            ys = area.bottom() - (heights / 2 - low / 2) / (high / 2 - low / 2) * area.height()
        xs = area.left() + (np.arange(figures.size) + 0.5) / figures.size * area.width()
        return xs, np.where(np.isfinite(ys), ys.clip(-1e5, 1e5), np.nan)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme_of(self).colour("base"))
            painter.setFont(paint.small_font(self))
            if self.curves:
                self._draw_axes(painter)
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                self._draw_names(painter)
                painter.setClipRect(self.area.adjusted(-6, -6, 6, 6))
                for at, curve in enumerate(self.curves):
                    self._draw_curve(painter, at, curve)

    def _levels(self) -> list[float]:
        low, high = self._span
        if self._is_logarithmic:
            powers = range(int(low), int(high) + 1, max(int(high - low) // _TICKS, 1))
            return [10.0 ** min(power, 308) for power in powers]
        return round_levels(low, high)

    def _draw_axes(self, painter: QPainter) -> None:
        theme, area, line = theme_of(self), self.area, painter.fontMetrics().height()
        levels = self._levels()
        for level, y in zip(levels, self.points(np.array(levels))[1].tolist(), strict=True):
            painter.setPen(theme.colour("border", 140))
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
            painter.setPen(theme.colour("muted"))
            share = self._measure.is_share
            told = f"{100 * level:.6g} %" if share else f"{level:.6g}"
            painter.drawText(QRectF(0, y - line / 2, area.left() - 6, line), paint.RIGHT, told)
        xs, _ = self.points(np.zeros(len(self.layers)))
        widest = painter.fontMetrics().horizontalAdvance(self.layers[-1]) + 10
        for at in ticks(range(xs.size), widest * xs.size / max(area.width(), 1)):
            box = QRectF(xs[at] - widest, area.bottom() + 4, 2 * widest, line)
            painter.drawText(box, paint.CENTRE, self.layers[at])
        below = QRectF(area.left(), area.bottom() + line + 6, area.width(), line)
        painter.drawText(below, paint.CENTRE, "layer")
        title = self._measure.title + ", log scale" * self._is_logarithmic
        paint.draw_upright(painter, 6, area, title)

    def _pen(self, curve: Curve, width: float) -> QPen:
        turn = curve.style // len(_COLOURS)
        dashes = Qt.PenStyle.DashLine if turn % 2 else Qt.PenStyle.SolidLine
        return QPen(colour_of(self, curve.style), width, dashes)

    def _draw_curve(self, painter: QPainter, at: int, curve: Curve) -> None:
        is_pointed = self.spot is not None and self.spot[0] == at
        painter.setPen(pen := self._pen(curve, 3 if is_pointed else 1.6))
        points = list(map(QPointF, *(each.tolist() for each in self.points(curve.figures))))
        for is_known, run in groupby(points, lambda point: not math.isnan(point.y())):
            if is_known:
                painter.drawPolyline(list(run))
        for layer, point in enumerate(points):
            size = 11 if self.spot == (at, layer) else 5
            painter.setPen(QPen(pen.color(), size, c=Qt.PenCapStyle.RoundCap))
            if not math.isnan(point.y()):
                painter.drawPoint(point)

    def _draw_names(self, painter: QPainter) -> None:
        """Level with each curve's end, as far as they do not run into each other."""
        area, line = self.area, painter.fontMetrics().height()
        ends = [(ys[~np.isnan(ys)], c) for c in self.curves for ys in self.points(c.figures)[1:]]
        wanted = sorted(((float(ys[-1]), c) for ys, c in ends if ys.size), key=lambda end: end[0])
        last = area.top() - line
        for at, (y, curve) in enumerate(wanted):
            last = min(max(y, last + line), area.bottom() - (len(wanted) - 1 - at) * line)
            painter.setPen(self._pen(curve, 2))
            painter.drawLine(QPointF(area.right() + 4, last), QPointF(area.right() + 18, last))
            box = QRectF(area.right() + 22, last - line / 2, self.width() - area.right() - 24, line)
            paint.draw_text(painter, box, paint.LEFT, curve.role, Qt.TextElideMode.ElideLeft)

    def described(self, spot: tuple[int, int]) -> tuple[int, str]:
        """Its row of the sheet, or −1, and its figure."""
        curve = self.curves[spot[0]]
        return int(curve.rows[spot[1]]), written(float(curve.figures[spot[1]]), self._measure)

    def _choose(self, spot: tuple[int, int]) -> None:
        if (row := self.described(spot)[0]) >= 0:
            self.chosen.emit(row)

    def _spot_at(self, point: QPointF) -> tuple[int, int] | None:
        area = self.area
        if not (self.curves and area.adjusted(0, -6, -0.5, 6).contains(point)):
            return None
        layer = int((point.x() - area.left()) / area.width() * len(self.layers))
        gaps = np.abs([self.points(each.figures)[1][layer] - point.y() for each in self.curves])
        return None if np.isnan(gaps).all() else (int(np.nanargmin(gaps)), layer)

    def _moved(self, down: int, across: int) -> tuple[int, int] | None:
        if not self.curves:
            return None
        at, layer = self.spot or (0, 0)
        return (at + down) % len(self.curves), (layer + across) % len(self.layers)
