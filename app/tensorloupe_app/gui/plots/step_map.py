"""The widget of the map of tensor by step."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import (
    QBrush,
    QColor,
    QFontMetrics,
    QImage,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
)
from PySide6.QtWidgets import QApplication

from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.planes import Cell
from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.plots.bands import bands, labelled
from tensorloupe_app.gui.plots.painting import StepShading
from tensorloupe_app.gui.plots.panes import RINGS_UP_TO, PanePainter
from tensorloupe_app.gui.plots.viewport import ticks
from tensorloupe_app.gui.plots.zoomable import ARROWS, Zoomable
from tensorloupe_app.gui.sheets.sheet import Sheet
from tensorloupe_app.gui.sheets.timeline import (
    CHANGE,
    CHANGES,
    INF,
    MARKS,
    MISSING,
    NAN,
    UNCHANGED,
    UNREADABLE,
    Timeline,
)

_AXIS = "step"
_LONGEST_NAME = 250
_TALLEST_ROW = 38
_MEASURED_NAMES = 300
_SMALLEST_SIGN = 10
_MOST_SIGNS = 3000
_HATCHES = {
    UNCHANGED: Qt.BrushStyle.Dense7Pattern,
    MISSING: Qt.BrushStyle.VerPattern,
    UNREADABLE: Qt.BrushStyle.DiagCrossPattern,
    INF: Qt.BrushStyle.FDiagPattern,
    NAN: Qt.BrushStyle.BDiagPattern,
}


class StepMap(Zoomable):
    chosen = Signal(object, object)
    """With a cell, and the keyboard's modifiers."""
    step_chosen = Signal(object)
    """With a column."""

    def __init__(self) -> None:
        super().__init__("Map of tensor by step")
        self.timeline: Timeline | None = None
        self.rows: Array = np.empty(0, int)
        """The sheet's row in each of the map's."""
        self.measure = CHANGE
        self.shading: StepShading | None = None
        self.column = 0
        """Of the step that is shown."""
        self._sheet: Sheet | None = None
        self._margin = 0
        self._pressed: QPointF | None = None

    def show_rows(self, sheet: Sheet | None, timeline: Timeline | None, rows: Array) -> None:
        """The zoom stays while the rows do, however many steps are added."""
        if sheet is not self._sheet or not np.array_equal(rows, self.rows):
            self.view.fit()
            self.shading = None
            self._point_at(None)
            some = rows[:: rows.size // _MEASURED_NAMES + 1].tolist()
            advance = QFontMetrics(paint.small_font(self)).horizontalAdvance
            widths = [advance(sheet.names[row]) for row in some if sheet]
            self._margin = max([advance(_AXIS) + 8, *widths])
        self._sheet, self.timeline, self.rows = sheet, timeline, rows
        self.view.reshape((rows.size, len(timeline.steps) if timeline else 0))
        if self.cursor_cell and self.cursor_cell[1] >= self.view.shape[1]:
            self._point_at(None)
        self.lay_out()

    def show_column(self, column: int, *, insist: bool) -> None:
        """The map pans along, unless the last was out of view too and there is no insisting."""
        if column != self.column:
            if insist or self.column in self.view.visible(1):
                self.view.reveal(1, column)
            self.column = column
            self._changed()

    def areas(self) -> list[QRectF]:
        if self.timeline is None or not self.rows.size:
            return []
        line = self.fontMetrics().height()
        left, top = min(self._margin + 24, _LONGEST_NAME, self.width() // 3), 2 * line + 10
        height = min(self.height() - top - line - 8, self.rows.size * _TALLEST_ROW)
        return [QRectF(left, top, self.width() - left - 12, height)]

    def all_texts(self) -> Iterable[Sequence[str]]:
        timeline, measure = self.timeline, self.measure
        if timeline is None:
            return ()
        lines = ([timeline.names[r], *timeline.exact_texts(measure, r)] for r in self.rows.tolist())
        return chain([[measure.title, *map(str, timeline.numbers.tolist())]], lines)

    def selected_texts(self) -> Iterable[Sequence[str]]:
        return self.all_texts()

    def selected_count(self) -> int:
        return self.view.shape[0] * self.view.shape[1]

    def cell_area(self, cell: Cell) -> QRectF:
        view, corner = self.view, self.areas()[0].topLeft()
        x, y = corner.x() + view.to_pixel(1, cell[1]), corner.y() + view.to_pixel(0, cell[0])
        return QRectF(x, y, view.scale(1), view.scale(0))

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = theme_of(self)
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme.colour("base"))
            painter.setFont(paint.small_font(self))
            if not (self._sheet and self.timeline and (areas := self.areas())):
                return
            area = areas[0]
            draw = PanePainter(painter, area, self.view, theme)
            painter.setClipRect(area)
            if self.shading:
                self._draw_cells(painter, draw, area, self.shading)
            self._draw_step(painter, area)
            if self.cursor_cell:
                draw.outline(self.cursor_cell, "text", 2)
            painter.setClipping(False)
            painter.setPen(theme.colour("accent" if self.hasFocus() else "border"))
            painter.drawRect(area.adjusted(-1, -1, 0, 0))
            self._draw_names(painter, area, self._sheet)
            self._draw_numbers(painter, area, self.timeline)
            self._draw_flags(painter, area, self.timeline)
            if self.shading:
                self._draw_legend(painter, self.shading)

    @property
    def _signs_fit(self) -> bool:
        view = self.view
        count = len(view.visible(0)) * len(view.visible(1))
        return min(view.scale(0), view.scale(1)) >= _SMALLEST_SIGN and count <= _MOST_SIGNS

    def _draw_cells(
        self, painter: QPainter, draw: PanePainter, area: QRectF, shading: StepShading
    ) -> None:
        painting, (pane,) = shading.painting, shading.painting.panes
        rows, columns = painting.frame
        draw.image(painting, pane)
        if self._signs_fit and rows.step == columns.step == 1:
            for row, column in np.argwhere(shading.marks)[:_MOST_SIGNS].tolist():
                box = self.cell_area((rows[row], columns[column])).adjusted(-4, -4, 4, 4)
                painter.setPen(paint.ink_on(*pane.rgba[row, column, :3].tolist()))
                painter.drawText(box, paint.CENTRE, MARKS[shading.marks[row, column] - 1].sign)
        else:
            for number in _HATCHES:
                if (mask := shading.marks == number).any():
                    painter.drawImage(area, self._hatching(area, shading, mask, number))
        draw.grid((1, 1))
        if self.measure in CHANGES and columns.start == 0 and not shading.marks[:, 0].any():
            self._draw_first_column(painter, area)
        draw.numbers(painting, pane)
        draw.rings(painting, pane)

    def _hatch(self, number: int) -> QBrush:
        colour = theme_of(self).colour(MARKS[number - 1].colour)
        ink = QColor(paint.ink_on(colour.red(), colour.green(), colour.blue()))
        ink.setAlpha(110)
        return QBrush(ink, _HATCHES[number])

    def _hatching(self, area: QRectF, shading: StepShading, mask: Array, number: int) -> QImage:
        """Over the pixels of one mark, for where they are too small for its sign."""
        image = QImage(area.size().toSize(), QImage.Format.Format_ARGB32_Premultiplied)
        image.fill(0)
        stencil = np.repeat(mask[..., None] * np.uint8(255), 4, axis=2)
        with QPainter(image) as painter:
            draw = PanePainter(painter, QRectF(image.rect()), self.view, theme_of(self))
            draw.image(shading.painting, replace(shading.painting.panes[0], rgba=stencil))
            painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_SourceIn)
            painter.fillRect(image.rect(), self._hatch(number))
        return image

    def _draw_step(self, painter: QPainter, area: QRectF) -> None:
        box = self.cell_area((0, self.column))
        margin = max(3 - box.width() / 2, 0)
        box = QRectF(
            box.left() - margin, area.top(), box.width() + 2 * margin - 1, area.height() - 1
        )
        painter.setPen(QPen(theme_of(self).colour("text"), 1))
        painter.drawRect(box)

    def _draw_names(self, painter: QPainter, area: QRectF, sheet: Sheet) -> None:
        view, theme, line = self.view, theme_of(self), painter.fontMetrics().height()
        edge, spans = area.left() - 5, []
        for node, *ends in bands(
            sheet.root, self.rows, view.visible(0), (line - 2) / view.scale(0)
        ):
            top, bottom = (area.top() + view.to_pixel(0, end) for end in ends)
            spans.append((node, max(top, area.top()), min(bottom, area.bottom())))
        for node, top, bottom in labelled(spans, line):
            middle = (top + bottom) / 2
            if view.scale(0) < line - 2:
                painter.setPen(theme.colour("muted", 150))
                painter.drawLine(QPointF(edge, top + 1), QPointF(edge, max(bottom - 2, top + 2)))
            painter.setPen(theme.colour("muted"))
            name = sheet.layer_name(node) if node.children else sheet.names[node.start]
            box = QRectF(8, middle - line / 2, edge - 13, line)
            paint.draw_text(painter, box, paint.RIGHT, name, Qt.TextElideMode.ElideLeft)

    def _draw_first_column(self, painter: QPainter, area: QRectF) -> None:
        """Say why it is empty."""
        note, box = "no step before", self.cell_area((0, 0))
        painter.setPen(theme_of(self).colour("muted"))
        painter.save()
        painter.translate(box.center().x(), area.center().y())
        if box.width() < painter.fontMetrics().horizontalAdvance(note) + 8:
            painter.rotate(-90)
        if box.width() >= painter.fontMetrics().height():
            painter.drawText(QRectF(-200, -20, 400, 40), paint.CENTRE, note)
        painter.restore()

    def _middles(self, area: QRectF, columns: Iterable[int]) -> Iterator[tuple[int, float]]:
        for column in columns:
            if area.left() <= (x := self.cell_area((0, column)).center().x()) <= area.right():
                yield column, x

    def _draw_numbers(self, painter: QPainter, area: QRectF, timeline: Timeline) -> None:
        metrics, theme = painter.fontMetrics(), theme_of(self)
        width = metrics.horizontalAdvance(f"{timeline.steps[-1].number:,}") + 14
        gap = width if self.view.scale(1) >= width else 2 * width
        others = ticks(self.view.visible(1), gap / self.view.scale(1))
        taken = QRectF()
        for column, x in self._middles(area, [min(self.column, len(timeline.steps) - 1), *others]):
            box = QRectF(x - width / 2, area.bottom() + 3, width, metrics.height())
            box.moveRight(min(box.right(), self.width()))
            if not box.intersects(taken):
                taken = box.adjusted(2, 0, -2, 0) if column == self.column else taken
                painter.setPen(theme.colour("text" if column == self.column else "muted"))
                painter.drawText(box, paint.CENTRE, f"{timeline.steps[column].number:,}")
        painter.setPen(theme.colour("muted"))
        box = QRectF(0, area.bottom() + 3, area.left() - 24, metrics.height())
        painter.drawText(box, paint.RIGHT, _AXIS)

    def _draw_flags(self, painter: QPainter, area: QRectF, timeline: Timeline) -> None:
        line = painter.fontMetrics().height()
        for column, x in self._middles(area, timeline.flags):
            mark = timeline.flags[column]
            painter.setPen(theme_of(self).colour(mark.colour))
            box = QRectF(x - line, area.top() - line - 2, 2 * line, line)
            painter.drawText(box, paint.CENTRE, mark.sign)

    def _draw_legend(self, painter: QPainter, shading: StepShading) -> None:
        theme, (stops, ends, meanings) = theme_of(self), shading.legend
        strip = QRectF(8, 4, self.width() - 20, painter.fontMetrics().height() + 2)
        if any(ends):
            strip.setRight(paint.draw_scale(painter, strip, stops, ends, theme) - 6)
        for number, mark in reversed(list(enumerate(meanings, 1))):
            if (shading.marks == number).any():
                hatched = number in _HATCHES and not self._signs_fit
                colour, sign = theme.colour(mark.colour), "" if hatched else mark.sign
                left = paint.draw_key(painter, strip, colour, sign, mark.meaning, theme)
                if hatched and left < strip.right():
                    swatch = QRectF(left, strip.center().y() - 6, 12, 12)
                    painter.fillRect(swatch, self._hatch(number))
                strip.setRight(left)
        if shading.painting.panes[0].rings and min(map(self.view.scale, (0, 1))) <= RINGS_UP_TO:
            paint.draw_key(painter, strip, theme.colour("base"), "◯", "begins here", theme)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        super().mousePressEvent(event)
        self._pressed = event.position() if event.button() == Qt.MouseButton.LeftButton else None

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        point, pressed, self._pressed = event.position(), self._pressed, None
        if (
            pressed is None
            or (point - pressed).manhattanLength() > QApplication.startDragDistance()
        ):
            return
        if pixel := self._pixel_at(point):
            self.chosen.emit(self._cell_at(pixel), event.modifiers())
        elif (areas := self.areas()) and areas[0].left() <= point.x() < areas[0].right():
            self.step_chosen.emit(self._cell_at((0, point.x() - areas[0].left()))[1])

    def keyPressEvent(self, event: QKeyEvent) -> None:
        cell, view = self.cursor_cell, self.view
        if cell and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Space):
            self.chosen.emit(cell, event.modifiers())
        elif self.areas() and (move := ARROWS.get(event.key())):
            moved = [cell[a] + move[a] * view.frame()[a].step for a in (0, 1)] if cell else None
            wanted = moved or (view.visible(0).start, self.column)
            row, column = (min(max(wanted[a], 0), view.shape[a] - 1) for a in (0, 1))
            view.reveal(0, row)
            view.reveal(1, column)
            self._point_at((row, column))
            self._changed()
        else:
            super().keyPressEvent(event)
