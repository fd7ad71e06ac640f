"""A figure for every two of several models."""

import math
from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen

from tensorloupe.report.view.ramps import shade
from tensorloupe.report.view.scales import FigureScale, Measure, written
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.plots.pointable import Pointable

_LARGEST_CELL = (150, 80)
_MIDDLE = Qt.TextElideMode.ElideMiddle


class PairMap(Pointable[tuple[int, int]]):
    """A spot is a row and a column."""

    def __init__(self, measure: Measure) -> None:
        super().__init__(measure.title.capitalize())
        self.setMinimumSize(240, 150)
        self._scale = FigureScale(measure)
        self.labels: Sequence[str] = ()
        self.figures: Array = np.zeros((0, 0))

    def show_pairs(self, labels: Sequence[str], figures: Array) -> None:
        self.labels, self.figures, self.spot = labels, figures.copy(), None
        np.fill_diagonal(self.figures, np.nan)
        measure = self._scale.measure
        fitting = FigureScale.fitting(self.figures, measure)
        self._scale = FigureScale.between((-1, 1), measure) if measure.signed else fitting
        self.update()

    def number(self, spot: tuple[int, int]) -> str:
        figure, measure = float(self.figures[spot]), self._scale.measure
        is_cosine = measure.signed and math.isfinite(figure)
        return f"{figure:.3f}" if is_cosine else written(figure, measure)

    @property
    def area(self) -> QRectF:
        metrics, count = self.fontMetrics(), max(len(self.labels), 1)
        widest = max(map(metrics.horizontalAdvance, self.labels), default=0)
        left, top = min(widest + 44, self.width() // 3), metrics.height() + 12
        width = min(self.width() - left - 16, count * _LARGEST_CELL[0])
        height = min(self.height() - 2 * top - 4, count * _LARGEST_CELL[1])
        return QRectF(left + (self.width() - left - 16 - width) // 2, top, width, height)

    def cell_area(self, spot: tuple[int, int]) -> QRectF:
        return _cell(self.area, len(self.labels), spot)

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = theme_of(self)
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme.colour("base"))
            painter.setFont(paint.small_font(self))
            if self.labels:
                self._draw_cells(painter)
                self._draw_labels(painter)
            if self.spot:
                painter.setPen(QPen(theme.colour("text"), 2))
                painter.drawRect(self.cell_area(self.spot).adjusted(0, 0, -1, -1))

    def _draw_cells(self, painter: QPainter) -> None:
        theme, area, count, scale = theme_of(self), self.area, len(self.labels), self._scale
        stops, metrics = theme.ramps.stops(signed=scale.measure.signed), painter.fontMetrics()
        colours = shade(scale.shares(self.figures), stops)[..., :3].tolist()
        for row, column in np.ndindex(count, count):
            box = _cell(area, count, (row, column)).adjusted(0, 0, -1, -1)
            number, colour = self.number((row, column)), colours[row][column]
            painter.fillRect(box, QColor(*colour) if number else theme.colour("window"))
            fits = metrics.horizontalAdvance(number) + 2 < box.width()
            if fits and box.height() >= metrics.ascent():
                painter.setPen(paint.ink_on(*colour))
                painter.drawText(box, paint.CENTRE, number)
        strip = QRectF(area.left(), area.bottom() + 6, area.width(), metrics.height() + 4)
        if scale.high:
            ends = ("−1", "1") if scale.measure.signed else scale.ends
            strip.setRight(paint.draw_scale(painter, strip, stops, ends, theme) - 12)
        painter.setPen(theme.colour("muted"))
        paint.draw_text(painter, strip, paint.LEFT, scale.measure.title)

    def _draw_labels(self, painter: QPainter) -> None:
        """Columns go by the rows' numbers, unless all their names fit."""
        area, count, metrics = self.area, len(self.labels), painter.fontMetrics()
        fits = max(map(metrics.horizontalAdvance, self.labels)) + 6 < area.width() / count
        line = metrics.height()
        for at in range(0, count, math.ceil(metrics.ascent() * count / max(area.height(), 1))):
            box, name = _cell(area, count, (at, at)), self.labels[at]
            beside = QRectF(4, box.center().y() - line / 2, area.left() - 12, line)
            above = QRectF(box.left() - 8, area.top() - line - 4, box.width() + 16, line)
            if not fits:
                painter.setPen(theme_of(self).colour("muted"))
                painter.drawText(beside, paint.RIGHT, str(at + 1))
                beside.adjust(0, 0, -metrics.horizontalAdvance(f"{count} ") - 4, 0)
            painter.setPen(theme_of(self).colour("text" if fits else "muted"))
            paint.draw_text(painter, above, paint.CENTRE, name if fits else str(at + 1))
            painter.setPen(theme_of(self).colour("text"))
            paint.draw_text(painter, beside, paint.RIGHT, name, _MIDDLE)

    def _spot_at(self, point: QPointF) -> tuple[int, int] | None:
        area, count = self.area, len(self.labels)
        if not (count and area.adjusted(0, 0, -0.5, -0.5).contains(point)):
            return None
        offset = point - area.topLeft()
        return int(offset.y() * count / area.height()), int(offset.x() * count / area.width())

    def _moved(self, down: int, across: int) -> tuple[int, int] | None:
        (row, column), count = self.spot or (0, 0), len(self.labels)
        return ((row + down) % count, (column + across) % count) if count else None


def _cell(area: QRectF, count: int, spot: tuple[int, int]) -> QRectF:
    width, height = area.width() / count, area.height() / count
    return QRectF(area.left() + spot[1] * width, area.top() + spot[0] * height, width, height)
