"""The widget of the whole-model map: grids of layer by role, side by side."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QFontMetrics, QPainter, QPaintEvent, QPen

from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.plots.pointable import Pointable
from tensorloupe_app.gui.plots.viewport import ticks
from tensorloupe_app.gui.sheets.grids import Grid, Legend, Shaded

_SLANT = 35
_LONGEST_ROLE = 170
_LONGEST_NAME = 210
_GAP = 16
_CELL_WIDTHS = (13, 104)
_CELL_HEIGHTS = (3, 38)
_MOST_SIGNS = 1500


class Spot(NamedTuple):
    grid: int
    layer: int
    role: int


class ModelMap(Pointable[Spot]):
    """It is `chosen` with one of the sheet's rows."""

    def __init__(self) -> None:
        super().__init__("Map of the whole model")
        self.shaded: Sequence[Shaded] = ()
        self._legend = Legend()
        self._number: Callable[[int], str] = str
        self._margins: list[tuple[int, int]] = []
        self._top = self._overhang = 0

    def show_grids(
        self, shaded: Sequence[Shaded], legend: Legend, number: Callable[[int], str]
    ) -> None:
        same = [each.grid for each in shaded] == [each.grid for each in self.shaded]
        self.shaded, self._legend, self._number = shaded, legend, number
        if not same:
            self.spot = None
            self._measure_labels()
        self.update()

    def _measure_labels(self) -> None:
        metrics = QFontMetrics(paint.small_font(self))

        def widest(labels: Sequence[str], most: int) -> int:
            return min(max(map(metrics.horizontalAdvance, labels)) + 8, most)

        grids = [each.grid for each in self.shaded]
        slanted = max((widest(grid.roles, _LONGEST_ROLE) for grid in grids), default=0)
        self._top = 2 * (metrics.height() + 8) + int(slanted * math.sin(math.radians(_SLANT))) + 4
        self._margins = [
            (_GAP, widest(g.layers, _LONGEST_NAME))
            if g.is_list
            else (_GAP + widest(g.layers, 90), 0)
            for g in grids
        ]
        self._overhang = int(slanted * math.cos(math.radians(_SLANT)))
        if grids and not grids[-1].is_list:  # Room for the last slanted label.
            self._margins[-1] = self._margins[-1][0], self._overhang
        width = sum(map(sum, self._margins)) + sum(len(g.roles) for g in grids) * _CELL_WIDTHS[0]
        heights = (
            len(g.layers) * (metrics.height() if g.is_list else _CELL_HEIGHTS[0]) for g in grids
        )
        self.setMinimumSize(width + 8, max(heights, default=0) + 2 * metrics.height() + 30)

    def areas(self) -> list[QRectF]:
        """Of each grid's cells."""
        grids = [each.grid for each in self.shaded]
        room = self.width() - 8 - sum(map(sum, self._margins))
        line, areas, roles = self.fontMetrics().height(), [], sum(len(g.roles) for g in grids)
        below = self.height() - 8 - self._top
        # A list that reaches up among the slanted labels keeps clear of them.
        rises = any(g.is_list and len(g.layers) * line > below for g in grids[1:])
        clearance = _within(room - roles * _CELL_WIDTHS[0], (0, self._overhang * rises))
        width = _within((room - clearance) // max(roles, 1), _CELL_WIDTHS)
        left = max(room - clearance - width * roles, 0) // 2
        for grid, (before, after) in zip(grids, self._margins, strict=True):
            count, top = len(grid.layers), self._top
            if grid.is_list:  # It has no roles to head it, and may use their room.
                top = max(min(top, self.height() - 8 - count * line), 2 * line + 16)
                left, clearance = left + clearance, 0
            height = _within((self.height() - top - 8) // count, _CELL_HEIGHTS)
            areas.append(QRectF(left + before, top, width * len(grid.roles), height * count))
            left += before + width * len(grid.roles) + after
        return areas

    def cell_area(self, spot: Spot) -> QRectF:
        return _cell(self.areas()[spot.grid], self.shaded[spot.grid].grid, spot.layer, spot.role)

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = theme_of(self)
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme.colour("base"))
            painter.setFont(paint.small_font(self))
            for shaded, area in zip(self.shaded, self.areas(), strict=True):
                self._draw_cells(painter, shaded, area)
                self._draw_labels(painter, shaded.grid, area)
            self._draw_legend(painter)
            if self.spot:
                painter.setPen(QPen(theme.colour("text"), 2))
                painter.drawRect(self.cell_area(self.spot))

    def _draw_cells(self, painter: QPainter, shaded: Shaded, area: QRectF) -> None:
        grid, size = shaded.grid, _cell(area, shaded.grid, 0, 0).size()
        paint.draw_cells(painter, area, shaded.rgba)
        painter.setPen(theme_of(self).colour("base"))
        for role in range(1, len(grid.roles)):
            x = area.left() + role * size.width()
            painter.drawLine(QPointF(x, area.top()), QPointF(x, area.bottom()))
        for layer in range(1, len(grid.layers) if size.height() >= 6 else 0):
            y = area.top() + layer * size.height()
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))

        painter.setPen(QPen(theme_of(self).colour("warning"), 2))
        for layer, role in np.argwhere(shaded.warned)[:_MOST_SIGNS].tolist():
            painter.drawRect(_cell(area, grid, layer, role).adjusted(2, 2, -1, -1))

        metrics = painter.fontMetrics()
        roomy = (
            size.width() >= metrics.horizontalAdvance("0.00000") + 6
            and size.height() >= metrics.height()
        )
        written = (shaded.leaders >= 0) if roomy else (shaded.marks > 0) & (size.height() >= 8)
        for layer, role in np.argwhere(written)[:_MOST_SIGNS].tolist():
            mark = shaded.marks[layer, role]
            sign = (
                self._legend.marks[mark - 1].sign
                if mark
                else self._number(shaded.leaders[layer, role])
            )
            if metrics.horizontalAdvance(sign) > size.width() - 2:
                sign = sign.replace(" ", "")
            if metrics.horizontalAdvance(sign) <= size.width():
                painter.setPen(paint.ink_on(*shaded.rgba[layer, role, :3].tolist()))
                painter.drawText(
                    _cell(area, grid, layer, role).adjusted(0, -4, 0, 4), paint.CENTRE, sign
                )

    def _draw_labels(self, painter: QPainter, grid: Grid, area: QRectF) -> None:
        theme, line = theme_of(self), painter.fontMetrics().height()
        size, cut = _cell(area, grid, 0, 0).size(), Qt.TextElideMode.ElideLeft
        painter.setPen(theme.colour("text"))
        room = area.width() + (_LONGEST_NAME if grid.is_list else _GAP)
        top = area.top() - line - 4 if grid.is_list else line + 10
        paint.draw_text(painter, QRectF(area.left(), top, room, line), paint.LEFT, grid.title, cut)
        painter.setPen(theme.colour("muted"))
        for layer in ticks(range(len(grid.layers)), (line - 2) / size.height()):
            y = area.top() + (layer + 0.5) * size.height() - line / 2
            if grid.is_list:
                box, side = QRectF(area.right() + 6, y, _LONGEST_NAME - 8, line), paint.LEFT
            else:
                box, side = QRectF(area.left() - 90, y, 85, line), paint.RIGHT
            paint.draw_text(painter, box, side, grid.layers[layer], cut)
        # Labels stand upright where slanted ones would run into each other.
        apart = (a for a in (_SLANT, 65) if size.width() * math.sin(math.radians(a)) >= line - 3)
        angle = next(apart, 90)
        length = (self._top - 2 * line - 18) / math.sin(math.radians(angle))
        for role, label in enumerate(grid.roles):
            painter.save()
            painter.translate(area.left() + (role + 0.5) * size.width() - 2, area.top() - 6)
            painter.rotate(-angle)
            paint.draw_text(painter, QRectF(0, -line / 2, length, line), paint.LEFT, label, cut)
            painter.restore()

    def _draw_legend(self, painter: QPainter) -> None:
        theme, (stops, ends, marks) = theme_of(self), self._legend
        seen = self.visibleRegion().boundingRect() if self.isVisible() else self.rect()
        strip = QRectF(seen.left() + 8, 4, seen.width() - 20, painter.fontMetrics().height() + 2)
        if any(ends):
            strip.setRight(paint.draw_scale(painter, strip, stops, ends, theme) - 6)
        if any(each.warned.any() for each in self.shaded):
            strip.setRight(
                paint.draw_key(painter, strip, theme.colour("warning"), "▢", "warning", theme)
            )
        for number, mark in reversed(list(enumerate(marks, 1))):
            if any((each.marks == number).any() for each in self.shaded):
                colour = theme.colour(mark.colour)
                strip.setRight(
                    paint.draw_key(painter, strip, colour, mark.sign, mark.meaning, theme)
                )

    def _choose(self, spot: Spot) -> None:
        if (row := int(self.shaded[spot.grid].leaders[spot[1:]])) >= 0:
            self.chosen.emit(row)

    def _spot_at(self, point: QPointF) -> Spot | None:
        for at, (shaded, area) in enumerate(zip(self.shaded, self.areas(), strict=True)):
            if area.adjusted(0, 0, -0.5, -0.5).contains(point):
                size, offset = _cell(area, shaded.grid, 0, 0).size(), point - area.topLeft()
                return Spot(at, int(offset.y() // size.height()), int(offset.x() // size.width()))
        return None

    def _moved(self, down: int, across: int) -> Spot | None:
        grids, spot = [each.grid for each in self.shaded], self.spot or Spot(0, 0, 0)
        columns = [(at, role) for at, grid in enumerate(grids) for role in range(len(grid.roles))]
        if not columns:
            return None
        wanted = columns.index((spot.grid, spot.role)) + across
        at, role = columns[_within(wanted, (0, len(columns) - 1))]
        return Spot(at, _within(spot.layer + down, (0, len(grids[at].layers) - 1)), role)


def _cell(area: QRectF, grid: Grid, layer: int, role: int) -> QRectF:
    width, height = area.width() / len(grid.roles), area.height() / len(grid.layers)
    return QRectF(area.left() + role * width, area.top() + layer * height, width, height)


def _within(value: int, limits: tuple[int, int]) -> int:
    return max(limits[0], min(value, limits[1]))
