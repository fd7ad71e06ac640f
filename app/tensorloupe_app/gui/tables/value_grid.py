"""A grid of values over a matrix of any size.

Qt's own tables count rows in 32 bits. This one keeps its position in Python integers, and only
its scroll bars are scaled.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import (
    QFontMetrics,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QResizeEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QAbstractScrollArea

from tensorloupe.tensor.planes import Cell
from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.kit.theme import Tone, theme_of

_SCROLL_STEPS = 1 << 30
_WIDEST_KEY = 140
_WIDEST_HEADING = 320


class Shown(NamedTuple):
    text: str
    tone: Tone = "text"
    changed: bool = False


class Key(NamedTuple):
    """A column of the rows' heading."""

    name: str
    widest: str


class ValueGrid(QAbstractScrollArea):
    moved = Signal()
    pointed = Signal(object)
    """With the cell under the pointer, or else the current one."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("plain")
        self.setAccessibleName("Values")
        self.viewport().setMouseTracking(True)
        self.shape: Cell = (0, 0)
        self.corner: Cell = (0, 0)
        self.current: Cell = (0, 0)
        self.anchor: Cell = (0, 0)
        self.cells: dict[Cell, Shown] = {}
        self.label: Callable[[int, int], str] = lambda direction, at: str(at)
        self.keys: Sequence[Key] = ()
        """If there are any, they head the rows in place of `label`."""
        self.key_values: Callable[[int], Sequence[int]] = lambda row: ()
        self.rows_of_text: Callable[[range, range], Iterable[Sequence[str]]] = lambda *_: ()
        self._digits = 11
        self._label_width = self._heading_width = 0
        self._bars = self.verticalScrollBar(), self.horizontalScrollBar()
        self._syncing = False

    def show_shape(self, shape: Cell, digits: int, label_digits: int, heading: str = "") -> None:
        """The columns leave room for `heading`."""
        if shape != self.shape:
            self.corner = self.current = self.anchor = (0, 0)
        self.shape, self._digits, self.cells = shape, digits, {}
        measure = self.fontMetrics().horizontalAdvance
        self._label_width = (sum(self._key_widths()) or measure("0") * label_digits + 4) + 12
        self._heading_width = min(measure(heading) + 20, _WIDEST_HEADING)
        self._scroll_to(self.corner)

    def go_to(self, cell: Cell) -> None:
        self._scroll_to((cell[0] - self._page(0) // 2, cell[1] - self._page(1) // 2))
        self._move_to(cell)

    def visible(self, axis: int) -> range:
        return range(
            self.corner[axis], min(self.corner[axis] + self._page(axis) + 1, self.shape[axis])
        )

    def selected(self, axis: int) -> range:
        ends = self.anchor[axis], self.current[axis]
        return range(min(ends), min(max(ends) + 1, self.shape[axis]))

    def selected_texts(self) -> Iterable[Sequence[str]]:
        return self.rows_of_text(self.selected(0), self.selected(1))

    def selected_count(self) -> int:
        return len(self.selected(0)) * len(self.selected(1))

    def all_texts(self) -> Iterable[Sequence[str]]:
        return self.rows_of_text(range(self.shape[0]), range(self.shape[1]))

    def cell_area(self, cell: Cell) -> QRectF:
        height, width = self._cell_size()
        x = self._label_width + (cell[1] - self.corner[1]) * width
        return QRectF(x, (cell[0] - self.corner[0] + 1) * height, width, height)

    def _cell_size(self) -> Cell:
        metrics = QFontMetrics(self.font())
        width = max(metrics.horizontalAdvance("0") * self._digits + 8, self._heading_width)
        return metrics.height() + 6, width

    def _key_widths(self) -> list[int]:
        measure = self.fontMetrics().horizontalAdvance
        return [min(max(map(measure, key)), _WIDEST_KEY) + 12 for key in self.keys]

    def _page(self, axis: int) -> int:
        """How many whole cells are in view."""
        size = self._cell_size()
        room = self.viewport().height() - size[0], self.viewport().width() - self._label_width
        return max(room[axis] // size[axis], 1)

    def _last_corner(self, axis: int) -> int:
        return max(self.shape[axis] - self._page(axis), 0)

    def _scroll_to(self, corner: Cell) -> None:
        row, column = (max(min(corner[axis], self._last_corner(axis)), 0) for axis in (0, 1))
        self.corner = row, column
        self._syncing = True
        for axis, bar in enumerate(self._bars):
            last = self._last_corner(axis)
            bar.setRange(0, min(last, _SCROLL_STEPS))
            bar.setPageStep(self._page(axis))
            bar.setValue(self.corner[axis] * bar.maximum() // max(last, 1))
        self._syncing = False
        self.viewport().update()
        self.moved.emit()

    def scrollContentsBy(self, dx: int, dy: int) -> None:
        if not self._syncing:
            row, column = (
                bar.value() * self._last_corner(axis) // max(bar.maximum(), 1)
                if by
                else self.corner[axis]
                for axis, (bar, by) in enumerate(zip(self._bars, (dy, dx), strict=True))
            )
            self.corner = row, column
            self.viewport().update()
            self.moved.emit()

    def _move_to(self, cell: Cell, *, extend: bool = False) -> None:
        if 0 in self.shape:
            return
        row, column = (max(min(cell[axis], self.shape[axis] - 1), 0) for axis in (0, 1))
        self.current = row, column
        if not extend:
            self.anchor = self.current
        top, left = (
            min(max(self.corner[a], self.current[a] - self._page(a) + 1), self.current[a])
            for a in (0, 1)
        )
        self._scroll_to((top, left))
        self.pointed.emit(self.current)

    def paintEvent(self, event: QPaintEvent) -> None:
        theme, area = theme_of(self), QRectF(self.viewport().rect())
        height, _ = self._cell_size()
        rows, columns = self.selected(0), self.selected(1)
        with QPainter(self.viewport()) as painter:
            painter.fillRect(area, theme.colour("base"))
            for row in self.visible(0):
                for column in self.visible(1):
                    box, shown = self.cell_area((row, column)), self.cells.get((row, column))
                    fill = "notice" if shown and shown.changed else "stripe" if row % 2 else "base"
                    painter.fillRect(
                        box,
                        theme.colour("selection" if row in rows and column in columns else fill),
                    )
                    if shown:
                        painter.setPen(theme.colour(shown.tone))
                        paint.draw_text(painter, box.adjusted(4, 0, -6, 0), paint.RIGHT, shown.text)
            if self.current[0] in self.visible(0) and self.current[1] in self.visible(1):
                painter.setPen(QPen(theme.colour("accent" if self.hasFocus() else "muted"), 2))
                painter.drawRect(self.cell_area(self.current).adjusted(1, 1, -1, -1))
            painter.fillRect(QRectF(0, 0, area.width(), height), theme.colour("window"))
            painter.fillRect(QRectF(0, 0, self._label_width, area.height()), theme.colour("window"))
            painter.setPen(theme.colour("muted"))
            if self.keys:
                self._draw_keys(painter)
            for row in () if self.keys else self.visible(0):
                box = QRectF(4, self.cell_area((row, 0)).top(), self._label_width - 12, height)
                paint.draw_text(
                    painter, box, paint.RIGHT, self.label(0, row), Qt.TextElideMode.ElideLeft
                )
            for column in self.visible(1):
                box = self.cell_area((self.corner[0] - 1, column)).adjusted(4, 0, -6, 0)
                paint.draw_text(painter, box, paint.RIGHT, self.label(1, column))

    def _draw_keys(self, painter: QPainter) -> None:
        (height, _), widths = self._cell_size(), self._key_widths()
        lines = [[key.name for key in self.keys], *map(self.key_values, self.visible(0))]
        for at, line in enumerate(lines):
            right = 4
            for part, width in zip(line, widths, strict=True):
                right += width
                box = QRectF(right - width + 8, at * height, width - 8, height)
                paint.draw_text(painter, box, paint.RIGHT, str(part))

    def _cell_at(self, point: QPointF) -> Cell:
        height, width = self._cell_size()
        row, column = point.y() // height - 1, (point.x() - self._label_width) // width
        return self.corner[0] + int(row), self.corner[1] + int(column)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._scroll_to(self.corner)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            extend = bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
            self._move_to(self._cell_at(event.position()), extend=extend)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        cell = self._cell_at(event.position())
        if event.buttons() & Qt.MouseButton.LeftButton:
            self._move_to(cell, extend=True)
        else:
            self.pointed.emit(cell if cell in self.cells else self.current)

    def wheelEvent(self, event: QWheelEvent) -> None:
        down, across = -event.angleDelta().y(), -event.angleDelta().x()
        if event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            down, across = 0, down
        self._scroll_to((self.corner[0] + round(down / 40), self.corner[1] + round(across / 120)))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        (row, column), key, far = self.current, Qt.Key, max(self.shape)
        control = bool(event.modifiers() & Qt.KeyboardModifier.ControlModifier)
        if control and event.key() == key.Key_A:
            self.anchor, self.current = (self.shape[0] - 1, self.shape[1] - 1), (0, 0)
            self.viewport().update()
            return
        step = far if control else 1
        moves: dict[int, Cell] = {
            key.Key_Up: (-step, 0),
            key.Key_Down: (step, 0),
            key.Key_Left: (0, -step),
            key.Key_Right: (0, step),
            key.Key_PageUp: (-self._page(0), 0),
            key.Key_PageDown: (self._page(0), 0),
            key.Key_Home: (-far * control, -far),
            key.Key_End: (far * control, far),
        }
        if move := moves.get(event.key()):
            extend = bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
            self._move_to((row + move[0], column + move[1]), extend=extend)
        else:
            event.ignore()
