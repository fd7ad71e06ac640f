"""The heat map's widget: one pane for each side, under one zoom and one cursor.

It is painted directly rather than through pyqtgraph, whose transforms cannot place single cells
of an axis with billions of them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PySide6.QtCore import QRectF, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent

from tensorloupe.anatomy.divisions.division import Division
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.planes import Cell, Plane
from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.kit.theme import SIDE_COLOURS, theme_of
from tensorloupe_app.gui.plots.edges import EDGE, draw_heads, draw_norms
from tensorloupe_app.gui.plots.painting import Painting, Pane
from tensorloupe_app.gui.plots.panes import RINGS_UP_TO, PanePainter
from tensorloupe_app.gui.plots.viewport import Viewport, ticks
from tensorloupe_app.gui.plots.zoomable import Zoomable

_GAP = 10
_TOKEN_MARGIN = 90
_CRITICAL = {"negative_inf": "−Inf", "positive_inf": "+Inf", "nan": "NaN"}


class AxisHeading(NamedTuple):
    """An axis's title, and what it shows at a position."""

    title: str
    tick: Callable[[int], str]
    widest: str


class Canvas(Zoomable):
    activated = Signal(object)

    def __init__(self) -> None:
        super().__init__("Heat map")
        self.plane: Plane | None = None
        self.titles: Sequence[str] = ()
        self.painting: Painting | None = None
        self.backdrop: Painting | None = None
        """The whole matrix, which shows wherever `painting` does not reach."""
        self.row_name: Callable[[int], str] | None = None
        self.headings: tuple[AxisHeading | None, AxisHeading | None] = None, None
        self.heads: Sequence[Division] = ()
        self.has_edges = False
        self.norms: Sequence[Sequence[Array]] = ()
        """For each side, of its rows and of its columns, once they are known."""
        self.marked: Cell | None = None
        self._standing_in: Painting | None = None
        """The picture before, which spares a blank while that of the same view is made."""

    def show_plane(
        self, plane: Plane | None, titles: Sequence[str], *, keep_view: bool = False
    ) -> None:
        self.plane, self.titles = plane, titles
        self._standing_in = self.painting or self._standing_in
        self.painting = self.backdrop = None
        self.norms = ()
        if plane and not (keep_view and plane.matrix.shape == self.view.shape):
            self.view = Viewport((plane.matrix.shape[0], plane.matrix.shape[1]))
            self._standing_in = self.marked = self.cursor_cell = None
        self.lay_out()

    def areas(self) -> list[QRectF]:
        """Of each pane's picture: heat maps side by side, and lines one above another."""
        if self.plane is None:
            return []
        count, line = len(self.titles), self.fontMetrics().height()
        longest = "-0.000000" if self.plane.is_line else self._widest_tick(self.plane, 0)
        left = self.fontMetrics().horizontalAdvance(longest) + 12
        left += _TOKEN_MARGIN if self.row_name and not self.plane.is_line else 0
        left += line + 4 if self.headings[0] else 0
        below = line + 6 + (line if self.headings[1] else 0)
        width, height, top = self.width() - left - _GAP, self.height() - below, line + 8
        if self.plane.is_line:
            each = height // count
            return [QRectF(left, at * each + top, width, each - top) for at in range(count)]
        each, edge = (width + _GAP) // count, EDGE * self.has_edges
        size = max(each - _GAP - edge, 1), max(height - top - edge, 1)
        return [QRectF(left + at * each, top + edge, *size) for at in range(count)]

    def tick(self, plane: Plane, direction: int, at: int) -> str:
        heading = self.headings[direction]
        return heading.tick(at) if heading else plane.label(direction, at)

    def _widest_tick(self, plane: Plane, direction: int) -> str:
        heading = self.headings[direction]
        return heading.widest if heading else plane.label(direction, self.view.shape[direction] - 1)

    def go_to(self, cell: Cell) -> None:
        self.marked = cell
        self.view.close_in_on(cell)
        self._changed()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme_of(self).colour("base"))
            painter.setFont(paint.small_font(self))
            for side, area in enumerate(self.areas()):
                self._draw_pane(painter, side, area)

    def _draw_pane(self, painter: QPainter, side: int, area: QRectF) -> None:
        assert self.plane is not None
        theme, painting = theme_of(self), self.painting or self._standing_in
        pane = painting.panes[side] if painting else None
        draw = PanePainter(painter, area, self.view, theme)
        painter.setClipRect(area)
        if painting and pane and self.plane.is_line:
            draw.line(painting, pane, SIDE_COLOURS.get(self.titles[side], "accent"))
        elif painting and pane:
            if self.backdrop and self.backdrop is not painting:
                draw.image(self.backdrop, self.backdrop.panes[side])
            draw.image(painting, pane)
            draw.grid(self.plane.group)
            draw_heads(painter, area, self.view, self.plane, self.heads, theme)
            draw.numbers(painting, pane)
            draw.rings(painting, pane)
        for cell, colour, width in ((self.marked, "text", 3), (self.cursor_cell, "text", 1)):
            if cell:
                draw.outline(cell, colour, width)
        painter.setClipping(False)
        painter.setPen(theme.colour("accent" if self.hasFocus() else "border"))
        painter.drawRect(area.adjusted(-1, -1, 0, 0))
        if self.norms:
            draw_norms(painter, area, self.view, self.norms[side], theme)
        self._draw_heading(painter, side, area.translated(0, -EDGE * self.has_edges), pane)
        if self.plane.is_line and pane:
            draw.line_axis(pane)
        elif side == 0 and not self.plane.is_line:
            self._draw_row_labels(painter, area, self.plane)
        if side == len(self.titles) - 1 or not self.plane.is_line:
            self._draw_column_labels(painter, area, self.plane)

    def _draw_heading(self, painter: QPainter, side: int, area: QRectF, pane: Pane | None) -> None:
        theme, height = theme_of(self), self.fontMetrics().height() + 6
        strip = QRectF(area.left(), area.top() - height, area.width(), height)
        title = self.titles[side] + ("  ≈ sampled" if pane and not pane.picture.exact else "")
        painter.setPen(theme.colour(SIDE_COLOURS.get(self.titles[side], "text")))
        painter.drawText(strip, paint.LEFT, title.strip())
        if pane is None or self.plane is None:
            return
        strip.setLeft(strip.left() + painter.fontMetrics().horizontalAdvance(title) + 10)
        if not self.plane.is_line:
            ends = text.number(-pane.limit if pane.is_signed else 0), text.number(pane.limit)
            stops = theme.ramps.stops(signed=pane.is_signed)
            strip.setRight(paint.draw_scale(painter, strip, stops, ends, theme))
        for colour, meaning in _CRITICAL.items():
            if any(ring.colour == colour for ring in pane.rings):
                strip.setRight(
                    paint.draw_key(painter, strip, theme.colour(colour), "", meaning, theme)
                )
        ringed = min(self.view.scale(0), self.view.scale(1)) <= RINGS_UP_TO
        if ringed and not self.plane.is_line and any(ring.colour == "text" for ring in pane.rings):
            paint.draw_key(painter, strip, theme.colour("base"), "◯", "stands out", theme)

    def _draw_row_labels(self, painter: QPainter, area: QRectF, plane: Plane) -> None:
        view, line = self.view, painter.fontMetrics().height()
        gap = line if view.scale(0) >= line else 2.2 * line
        painter.setPen(theme_of(self).colour("muted"))
        for row in ticks(view.visible(0), gap / view.scale(0), plane.group[0]):
            y = area.top() + view.to_pixel(0, row + plane.group[0] / 2)
            if area.top() <= y <= area.bottom():
                label = self.tick(plane, 0, row)
                box = QRectF(4, y - line / 2, area.left() - 10, line)
                painter.drawText(box, paint.RIGHT, label)
                if self.row_name:
                    box.setWidth(_TOKEN_MARGIN - 4)
                    paint.draw_text(painter, box, paint.RIGHT, self.row_name(row))
        if heading := self.headings[0]:
            paint.draw_upright(painter, 3, area, heading.title)

    def _draw_column_labels(self, painter: QPainter, area: QRectF, plane: Plane) -> None:
        view, metrics = self.view, painter.fontMetrics()
        widest = metrics.horizontalAdvance(self._widest_tick(plane, 1))
        painter.setPen(theme_of(self).colour("muted"))
        for column in ticks(view.visible(1), (widest + 26) / view.scale(1), plane.group[1]):
            x = area.left() + view.to_pixel(1, column + plane.group[1] / 2)
            if area.left() <= x <= area.right() - widest / 2:
                box = QRectF(x - widest, area.bottom() + 3, 2 * widest, metrics.height())
                painter.drawText(box, paint.CENTRE, self.tick(plane, 1, column))
        if heading := self.headings[1]:
            line = metrics.height()
            box = QRectF(area.left(), area.bottom() + line + 5, area.width(), line)
            paint.draw_text(painter, box, paint.CENTRE, heading.title)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._hover(event.position())
        if self.cursor_cell:
            self.activated.emit(self.cursor_cell)
