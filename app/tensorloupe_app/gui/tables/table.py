"""The one table widget, and how a `Cell` is drawn."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from PySide6.QtCore import QEvent, QItemSelectionModel, QRectF, Qt
from PySide6.QtGui import QFocusEvent, QGuiApplication, QPainter, QResizeEvent
from PySide6.QtWidgets import (
    QAbstractItemView,
    QAbstractScrollArea,
    QHeaderView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableView,
)

from tensorloupe_app.gui.kit.paint import LEFT, RIGHT, draw_text
from tensorloupe_app.gui.kit.theme import Theme, theme_of
from tensorloupe_app.gui.sheets.cells import Cell, Heading
from tensorloupe_app.gui.tables.cell_model import AnyIndex, CellModel

_PADDING = 5
_NARROWEST_STRETCH = 22
_SQUEEZED_STRETCH = 26
_WIDEST_STRETCH = 1000


def draw_cell(painter: QPainter, box: QRectF, cell: Cell, right: bool, theme: Theme) -> None:
    if cell.heading:
        painter.fillRect(box, theme.colour("window"))
    box = box.adjusted(_PADDING, 0, -_PADDING, 0)
    if cell.spark:
        width, tallest = box.width() / len(cell.spark), box.height() - 6
        for at, share in enumerate(cell.spark):
            height = max(share * tallest, 1.0 if share else 0.0)
            bar = QRectF(box.left() + at * width, box.bottom() - 3 - height, width - 0.6, height)
            painter.fillRect(bar, theme.colour("accent", 170))
    if cell.bar is not None:
        room = box.width() - painter.fontMetrics().horizontalAdvance("0.000 %") - 6
        bar = QRectF(box.left(), box.center().y() - 4, max(cell.bar * room, 2.0), 8)
        painter.fillRect(bar, theme.colour("accent", 170))
    if cell.text:
        painter.setPen(theme.colour(cell.tone))
        # A sentence says most at its start, and a tensor's name at its end.
        cut = (
            Qt.TextElideMode.ElideRight
            if " " in cell.text[2:] or (right and not cell.text[0].isalpha())
            else Qt.TextElideMode.ElideLeft
        )
        draw_text(painter, box, RIGHT if right else LEFT, cell.text, cut)
    if cell.aside:
        box.setLeft(box.left() + painter.fontMetrics().horizontalAdvance(cell.text) + 10)
        painter.setPen(theme.colour("muted"))
        draw_text(painter, box, LEFT, cell.aside)


def take_focus(view: QAbstractItemView, event: QFocusEvent) -> None:
    """Qt would make the first row current, and so replace whatever is being shown."""
    base = QAbstractItemView if view.currentIndex().isValid() else QAbstractScrollArea
    base.focusInEvent(view, event)


class _Delegate(QStyledItemDelegate):
    """One call into Python for a cell, where Qt's own delegate makes seven."""

    def __init__(self, table: "Table") -> None:
        super().__init__(table)
        self._model = table.cells

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: AnyIndex) -> None:
        theme, box, column = theme_of(option.widget), QRectF(option.rect), index.column()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(box, theme.colour("selection"))
        cell = self._model.cell(index.row(), column)
        draw_cell(painter, box, cell, self._model.headings[column].right, theme)


class Table(QTableView):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.cells = CellModel()
        self.cells.setParent(self)
        self.setModel(self.cells)
        self.setItemDelegate(_Delegate(self))
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollMode(QTableView.ScrollMode.ScrollPerItem)
        self.setAlternatingRowColors(True)
        self.setShowGrid(False)
        self.setTabKeyNavigation(False)
        self.verticalHeader().hide()
        self.verticalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        self.verticalHeader().setMinimumSectionSize(1)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        header = self.horizontalHeader()
        header.setHighlightSections(False)
        header.setMinimumSectionSize(8)
        # A header asks of every row whether it is selected; this one is told that none is.
        header.setSelectionModel(QItemSelectionModel(self.cells, header))
        header.sectionResized.connect(self._note_resize)
        self._resized_by_user = False
        self.stretch_limits = _NARROWEST_STRETCH, _WIDEST_STRETCH
        """In digits, for the columns that take the room that is left."""

    def show_cells(
        self, headings: Sequence[Heading], count: int, cell: Callable[[int, int], Cell]
    ) -> None:
        widths = [self.columnWidth(at) for at in range(len(headings))]
        same = list(headings) == list(self.cells.headings)
        self.cells.show(headings, count, cell)
        if not (same and self._resized_by_user):
            self._resized_by_user = False
            widths = self._fitting_widths()
        self._set_widths(widths)

    def show_rows(self, headings: Sequence[Heading], rows: Sequence[Sequence[Cell]]) -> None:
        self.show_cells(headings, len(rows), lambda row, column: rows[row][column])

    def renew_rows(self, headings: Sequence[Heading], rows: Sequence[Sequence[Cell]]) -> None:
        """For rows that stand for the same things: the selection and the scroll stay."""
        if list(headings) == list(self.cells.headings) and len(rows) == self.cells.count:
            self.cells.cell = lambda row, column: rows[row][column]
            self.viewport().update()
        else:
            top = self.verticalScrollBar().value()
            self.show_rows(headings, rows)
            self.verticalScrollBar().setValue(top)

    def selected_texts(self) -> Iterable[Sequence[str]]:
        return self.cells.texts(chain.from_iterable(self._selected()))

    def selected_count(self) -> int:
        return sum(map(len, self._selected())) * len(self.cells.headings)

    def all_texts(self) -> Iterable[Sequence[str]]:
        titles = [heading.title for heading in self.cells.headings if heading.title]
        return chain([titles], self.cells.texts(range(self.cells.count)))

    def _selected(self) -> list[range]:
        selection = self.selectionModel().selection()
        parts = (selection.at(at) for at in range(selection.count()))
        return sorted({range(p.top(), p.bottom() + 1) for p in parts}, key=lambda rows: rows.start)

    def keyboardSearch(self, search: str) -> None:
        """Qt's own search would visit every row on this thread. The filter does that job."""

    def focusInEvent(self, event: QFocusEvent) -> None:
        take_focus(self, event)

    def viewportEvent(self, event: QEvent) -> bool:
        # Entering Python once keeps the interpreter's lock for the whole paint. Otherwise each
        # cell would wait for it anew behind a busy worker.
        return super().viewportEvent(event)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if not self._resized_by_user:
            self._set_widths(self._fitting_widths())

    def _fitting_widths(self) -> list[int]:
        digit, room = self.fontMetrics().horizontalAdvance("0"), self.viewport().width()
        widths = [h.width and h.width * digit + 2 * _PADDING for h in self.cells.headings]
        least, most = (limit * digit for limit in self.stretch_limits)
        left = (room - sum(widths)) // max(widths.count(0), 1)
        # Names are shortened, if that keeps every column in view.
        stretched = min(left if left >= _SQUEEZED_STRETCH * digit else max(left, least), most)
        widths = [width or stretched for width in widths]
        spare = max(room - sum(widths), 0) // max(len(widths), 1)
        return [width + spare for width in widths]

    def _set_widths(self, widths: list[int]) -> None:
        for at, width in enumerate(widths):
            self.setColumnWidth(at, width)

    def _note_resize(self) -> None:
        dragged = self.horizontalHeader().underMouse() and QGuiApplication.mouseButtons()
        self._resized_by_user |= bool(dragged)
