"""Maps of layer by head, expert or channel, side by side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Signal
from PySide6.QtGui import QPainter, QPaintEvent, QPen, QResizeEvent

from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.plots.pointable import Pointable
from tensorloupe_app.gui.plots.viewport import ticks
from tensorloupe_app.gui.sheets.grids import Legend

_GAP = 22
_LARGEST_CELL = 64, 80
_NARROWEST_TILE = 150
_NARROWEST_CELL = 3
_MOST_SIGNS = 600


class Tile(NamedTuple):
    title: str
    layers: Sequence[str]
    figures: Array
    step: int
    """How many columns of the figures share one of the picture, which shows the largest."""
    rgba: Array
    marks: Array
    legend: Legend
    named: Sequence[int]
    """The columns that stand out."""
    largest: Sequence[tuple[int, int]]
    """A few of the figures, by layer and column."""


class Spot(NamedTuple):
    tile: int
    layer: int
    column: int


class DivisionMap(Pointable[Spot]):
    resized = Signal()

    def __init__(self, noun: str) -> None:
        super().__init__(f"{noun.capitalize()}s")
        self.setMinimumSize(240, 150)
        self.tiles: Sequence[Tile] = ()
        self._noun = noun

    @property
    def room(self) -> int:
        """For so many columns."""
        return max(self.width() - 160, 60) // _NARROWEST_CELL

    def show_tiles(self, tiles: Sequence[Tile]) -> None:
        if [t.figures.shape for t in tiles] != [t.figures.shape for t in self.tiles]:
            self.spot = None
        self.tiles = tiles
        self.update()

    def areas(self) -> list[QRectF]:
        if not self.tiles:
            return []
        line, count = self.fontMetrics().height(), len(self.tiles)
        labels = (label for tile in self.tiles for label in tile.layers[-1:])
        margin = max(map(self.fontMetrics().horizontalAdvance, labels)) + 8
        left, top = line + 10, (3 if any(t.named for t in self.tiles) else 2) * line + 16
        room = self.width() - left - count * (margin + _GAP)
        columns = np.array([tile.rgba.shape[1] for tile in self.tiles])
        least = min(_NARROWEST_TILE, room / count)
        widths = least + (room - least * count) * columns / columns.sum()
        widths = np.minimum(widths, np.maximum(columns * _LARGEST_CELL[0], least)).astype(int)
        layers = max(len(tile.layers) for tile in self.tiles)
        each = min((self.height() - top - 2 * line - 12) / layers, _LARGEST_CELL[1])
        areas, left = [], left + (room - int(widths.sum())) // 2
        for tile, width in zip(self.tiles, widths.tolist(), strict=True):
            areas.append(QRectF(left + margin, top, width, round(each * len(tile.layers))))
            left += margin + width + _GAP
        return areas

    def cell_area(self, spot: Spot) -> QRectF:
        tile = self.tiles[spot.tile]
        return _cell(self.areas()[spot.tile], tile, spot.layer, spot.column // tile.step)

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = theme_of(self)
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme.colour("base"))
            painter.setFont(paint.small_font(self))
            areas = self.areas()
            for tile, area in zip(self.tiles, areas, strict=True):
                self._draw_cells(painter, tile, area)
                self._draw_axes(painter, tile, area)
                self._draw_legend(painter, tile, area)
            if areas:
                painter.setPen(theme.colour("muted"))
                left = (
                    areas[0].left()
                    - self._label_width(painter)
                    - 2 * painter.fontMetrics().height()
                )
                paint.draw_upright(painter, max(left + 6, 2), areas[0], "layer")
            if self.spot:
                painter.setPen(QPen(theme.colour("text"), 2))
                painter.drawRect(self.cell_area(self.spot))

    def _label_width(self, painter: QPainter) -> int:
        return painter.fontMetrics().horizontalAdvance(self.tiles[0].layers[-1])

    def _draw_cells(self, painter: QPainter, tile: Tile, area: QRectF) -> None:
        paint.draw_cells(painter, area, tile.rgba)
        (down, across), size = tile.marks.shape, _cell(area, tile, 0, 0).size()
        painter.setPen(theme_of(self).colour("base"))
        for at in range(1, across if size.width() >= 8 else 0):
            x = round(area.left() + at * size.width())
            painter.drawLine(QPointF(x, area.top()), QPointF(x, area.bottom()))
        for at in range(1, down if size.height() >= 8 else 0):
            y = round(area.top() + at * size.height())
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
        is_roomy = min(size.width(), size.height()) >= 11
        marked = np.argwhere(tile.marks).tolist()
        for layer, at in marked if len(marked) <= _MOST_SIGNS else ():
            cell, mark = _cell(area, tile, layer, at), tile.legend.marks[tile.marks[layer, at] - 1]
            if is_roomy:
                painter.setPen(paint.ink_on(*tile.rgba[layer, at, :3].tolist()))
                painter.drawText(cell.adjusted(0, -4, 0, 4), paint.CENTRE, mark.sign)
            elif len(marked) <= 24:
                painter.setPen(QPen(theme_of(self).colour(mark.colour), 2))
                painter.drawEllipse(cell.center(), 10, 10)

    def _draw_axes(self, painter: QPainter, tile: Tile, area: QRectF) -> None:
        theme, metrics = theme_of(self), painter.fontMetrics()
        line, size = metrics.height(), _cell(area, tile, 0, 0).size()

        def write(column: int, top: float) -> QRectF:
            x = area.left() + (column + 0.5) / tile.step * size.width()
            width = metrics.horizontalAdvance(str(column)) + 6
            return QRectF(x - width / 2, top, width, line)

        painter.setPen(theme.colour("muted"))
        for layer in ticks(range(len(tile.layers)), (line - 2) / size.height()):
            y = area.top() + (layer + 0.5) * size.height() - line / 2
            painter.drawText(QRectF(area.left() - 95, y, 90, line), paint.RIGHT, tile.layers[layer])
        columns = range(tile.figures.shape[1])
        gap = (metrics.horizontalAdvance(str(columns[-1])) + 7) * (1 + (len(columns) > 64))
        for column in ticks(columns, gap * tile.step / size.width()):
            painter.drawText(write(column, area.bottom() + 2), paint.CENTRE, str(column))
        below = QRectF(area.left(), area.bottom() + line + 3, area.width(), line)
        shared = f" (each cell is the largest of {tile.step})" * (tile.step > 1)
        paint.draw_text(painter, below, paint.CENTRE, self._noun + shared)
        painter.setPen(theme.colour("text"))
        taken: list[QRectF] = []
        for box, column in ((write(c, area.top() - line - 4), c) for c in tile.named):
            if not any(map(box.intersects, taken)):
                taken.append(box)
                painter.drawText(box, paint.CENTRE, str(column))
                x = box.center().x()
                painter.drawLine(QPointF(x, area.top() - 4), QPointF(x, area.top()))

    def _draw_legend(self, painter: QPainter, tile: Tile, area: QRectF) -> None:
        theme, line = theme_of(self), painter.fontMetrics().height()
        (stops, ends, marks), strip = tile.legend, QRectF(area.left(), 6, area.width(), line + 2)
        painter.setPen(theme.colour("text"))
        paint.draw_text(painter, strip, paint.LEFT, tile.title)
        keys = strip.adjusted(painter.fontMetrics().horizontalAdvance(tile.title) + 8, 0, 6, 0)
        for number, mark in enumerate(marks, 1):
            if (tile.marks == number).any():
                colour = theme.colour(mark.colour)
                keys.setRight(paint.draw_key(painter, keys, colour, mark.sign, mark.meaning, theme))
        if any(ends):
            strip.translate(0, line + 3)
            strip.setWidth(min(strip.width(), paint.scale_width(painter.fontMetrics(), ends)))
            paint.draw_scale(painter, strip, stops, ends, theme)

    def _spot_at(self, point: QPointF) -> Spot | None:
        for at, (tile, area) in enumerate(zip(self.tiles, self.areas(), strict=True)):
            if area.adjusted(0, 0, -0.5, -0.5).contains(point):
                size, offset = _cell(area, tile, 0, 0).size(), point - area.topLeft()
                layer, first = int(offset.y() / size.height()), int(offset.x() / size.width())
                sharing = tile.figures[layer, first * tile.step :][: tile.step]
                return Spot(at, layer, first * tile.step + int(np.nan_to_num(sharing).argmax()))
        return None

    def _moved(self, down: int, across: int) -> Spot | None:
        if not self.tiles:
            return None
        at, layer, column = self.spot or (0, 0, 0)
        column += across
        if column not in range(self.tiles[at].figures.shape[1]):
            at = (at + across) % len(self.tiles)
            column = 0 if across > 0 else self.tiles[at].figures.shape[1] - 1
        return Spot(at, max(min(layer + down, len(self.tiles[at].layers) - 1), 0), column)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.resized.emit()


def _cell(area: QRectF, tile: Tile, layer: int, at: int) -> QRectF:
    width, height = area.width() / tile.rgba.shape[1], area.height() / len(tile.layers)
    return QRectF(area.left() + at * width, area.top() + layer * height, width, height)
