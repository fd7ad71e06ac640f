"""Drawing one side of a painting into its place, as a heat map or as a line."""

import math
from itertools import groupby

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QPainter, QPen

from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.planes import Cell
from tensorloupe_app.gui.kit.paint import CENTRE, RIGHT, image_of, ink_on
from tensorloupe_app.gui.kit.theme import Theme
from tensorloupe_app.gui.plots.painting import Painting, Pane
from tensorloupe_app.gui.plots.viewport import Viewport, ticks

_LARGEST_PIXEL = 4000
RINGS_UP_TO = 9
_LINE_PADDING = 10


class PanePainter:
    """Draws in `area`, to which the painter is clipped."""

    def __init__(self, painter: QPainter, area: QRectF, view: Viewport, theme: Theme) -> None:
        self._painter, self._area, self._view, self._theme = painter, area, view, theme

    def _x(self, column: float) -> float:
        return self._area.left() + self._view.to_pixel(1, column)

    def _y(self, row: float) -> float:
        return self._area.top() + self._view.to_pixel(0, row)

    def _cells(self, top: float, left: float, bottom: float, right: float) -> QRectF:
        return QRectF(
            QPointF(self._x(left), self._y(top)), QPointF(self._x(right), self._y(bottom))
        )

    def image(self, painting: Painting, pane: Pane) -> None:
        """The pixels that are in view, which may be few if the painting is of another zoom."""
        pixels, cells = [], []
        for axis in (0, 1):
            start, each = painting.frame[axis].start, painting.cells_per_pixel(axis)
            seen = self._view.visible(axis)
            first = max(math.floor((seen.start - start) / each), 0)
            last = min(math.ceil((seen.stop - start) / each), pane.rgba.shape[axis])
            if first >= last or each * self._view.scale(axis) > _LARGEST_PIXEL:
                return
            pixels.append(slice(first, last))
            cells.append((start + first * each, start + last * each))
        (top, bottom), (left, right) = cells
        rgba = np.ascontiguousarray(pane.rgba[pixels[0], pixels[1]])
        self._painter.drawImage(self._cells(top, left, bottom, right), image_of(rgba))

    def grid(self, group: Cell) -> None:
        """Lines between kernels, and close in between cells."""
        painter, view, area = self._painter, self._view, self._area
        finest = min(view.scale(0), view.scale(1))
        for unit, width, least in (((1, 1), 1, 14), (group, 3 if finest >= 14 else 1, 9)):
            if min(view.scale(axis) * unit[axis] for axis in (0, 1)) < least:
                continue
            painter.setPen(QPen(self._theme.colour("base"), width))
            for row in ticks(view.visible(0), 1, unit[0]):
                y = round(self._y(row))
                painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
            for column in ticks(view.visible(1), 1, unit[1]):
                x = round(self._x(column))
                painter.drawLine(QPointF(x, area.top()), QPointF(x, area.bottom()))
            if group == (1, 1):
                return

    def numbers(self, painting: Painting, pane: Pane) -> None:
        if not self._numbers_fit(pane):
            return
        rows, columns = painting.frame
        colours = pane.rgba.reshape(-1, 4)[:, :3].tolist()
        for at, (number, colour) in enumerate(zip(pane.numbers, colours, strict=True)):
            row, column = rows[at // len(columns)], columns[at % len(columns)]
            box = self._cells(row, column, row + 1, column + 1)
            half = self._painter.fontMetrics().horizontalAdvance(number) / 2
            # A number that has lost its sign or its first digits would read as another.
            if self._area.left() + half <= box.center().x() <= self._area.right() - half:
                self._painter.setPen(ink_on(*colour))
                self._painter.drawText(box, CENTRE, number)

    def _numbers_fit(self, pane: Pane) -> bool:
        metrics, view = self._painter.fontMetrics(), self._view
        widest = metrics.horizontalAdvance(max(pane.numbers, key=len, default=""))
        return bool(widest) and view.scale(1) >= widest + 4 and view.scale(0) >= metrics.height()

    def rings(self, painting: Painting, pane: Pane) -> None:
        each = painting.cells_per_pixel(0), painting.cells_per_pixel(1)
        if min(each[axis] * self._view.scale(axis) for axis in (0, 1)) > RINGS_UP_TO:
            return
        self._painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for row, column, colour in pane.rings:
            x = self._x(painting.frame.columns.start + (column + 0.5) * each[1])
            y = self._y(painting.frame.rows.start + (row + 0.5) * each[0])
            for name, width in (("base", 5.0), (colour, 1.2 if colour == "text" else 2.5)):
                self._painter.setPen(QPen(self._theme.colour(name), width))
                self._painter.drawEllipse(QPointF(x, y), 9, 9)
        self._painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)

    def outline(self, cell: Cell, colour: str, width: int) -> None:
        """Around a cell, or cross hairs through one that is too small for that."""
        box = self._cells(cell[0], cell[1], cell[0] + 1, cell[1] + 1)
        if min(box.width(), box.height()) >= 8:
            self._painter.setPen(QPen(self._theme.colour(colour), width))
            self._painter.drawRect(box.adjusted(1, 1, -1, -1))
            return
        area, middle = self._area, box.center()
        self._painter.setPen(QPen(self._theme.colour(colour, 150), 1))
        self._painter.drawLine(QPointF(middle.x(), area.top()), QPointF(middle.x(), area.bottom()))
        if self._view.shape[0] > 1:
            self._painter.drawLine(
                QPointF(area.left(), middle.y()), QPointF(area.right(), middle.y())
            )

    def line(self, painting: Painting, pane: Pane, colour: str) -> None:
        """Through each pixel's least and greatest value, with a bar wherever one is not finite."""
        painter, area = self._painter, self._area
        low, high = pane.picture.low[0], pane.picture.high[0]
        each = painting.cells_per_pixel(1)
        centres = painting.frame.columns.start + (np.arange(low.size) + 0.5) * each
        xs = area.left() + (centres - self._view.origin[1]) * self._view.scale(1)
        near = np.flatnonzero(
            (xs > area.left() - _LARGEST_PIXEL) & (xs < area.right() + _LARGEST_PIXEL)
        )
        with np.errstate(all="ignore"):
            ys = self._heights(np.stack([low, high], axis=1)[near], pane.span)
        if pane.span[0] < 0 < pane.span[1]:
            zero = float(self._heights(np.zeros(1), pane.span)[0])
            painter.setPen(self._theme.colour("border"))
            painter.drawLine(QPointF(area.left(), zero), QPointF(area.right(), zero))
        for at in near[~np.isfinite(ys).all(axis=1)].tolist():
            painter.fillRect(
                QRectF(xs[at] - 1.5, area.top(), 3, area.height()),
                image_of(pane.rgba).pixelColor(at, 0),
            )
        if not near.size:
            return
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, each == 1)
        painter.setPen(QPen(self._theme.colour(colour), 1))
        points = zip(xs[near].repeat(2).tolist(), ys.reshape(-1).tolist(), strict=True)
        for finite, run in groupby(points, lambda point: math.isfinite(point[1])):
            if finite:
                painter.drawPolyline([QPointF(x, y) for x, y in run])
        if each == 1 and self._view.scale(1) >= 6:
            self._points(xs[near].tolist(), ys[:, 0].tolist(), near.tolist(), pane, colour)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)

    def _points(
        self, xs: list[float], ys: list[float], places: list[int], pane: Pane, colour: str
    ) -> None:
        painter, middle = self._painter, self._area.center().y()
        labelled = self._numbers_fit(pane)
        for x, y, at in zip(xs, ys, places, strict=True):
            if math.isfinite(y):
                painter.setPen(QPen(self._theme.colour(colour), 5, c=Qt.PenCapStyle.RoundCap))
                painter.drawPoint(QPointF(x, y))
            if labelled:
                top = (y + 4 if y < middle else y - 20) if math.isfinite(y) else middle
                painter.setPen(self._theme.colour("text"))
                painter.drawText(QRectF(x - 60, top, 120, 16), CENTRE, pane.numbers[at])

    def line_axis(self, pane: Pane) -> None:
        """The ends of a line's range, to the left of its area."""
        self._painter.setPen(self._theme.colour("muted"))
        for value, y in zip(pane.span, self._heights(np.array(pane.span), pane.span), strict=True):
            self._painter.drawText(
                QRectF(0, y - 8, self._area.left() - 6, 16), RIGHT, text.number(value)
            )

    def _heights(self, values: Array, span: tuple[float, float]) -> Array:
        low, high = span[0] / 2, span[1] / 2  # Halved, so that the distance cannot overflow.
        shares: Array = (values / 2 - low) / (high - low) if high > low else values * 0 + 0.5
        room = self._area.height() - 2 * _LINE_PADDING
        return self._area.bottom() - _LINE_PADDING - shares * room
