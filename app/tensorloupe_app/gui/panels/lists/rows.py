"""The sortable table of tensors, or of pairs."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QModelIndex, QTimer
from PySide6.QtGui import QResizeEvent

from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit.widgets import Covered
from tensorloupe_app.gui.requests.sheets import Sort
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.sheet import FITTED, Column, Sheet
from tensorloupe_app.gui.tables.table import Table

_SAMPLE_DELAY_MS = 30
_SORT_DELAY_MS = 400
_FITTED_ROWS = 200
_WIDEST_FITTED = 26
_WIDEST_NAMES = 44


class RowsPanel(Covered):
    def __init__(self, session: Session) -> None:
        self.table = Table("Tensors")
        super().__init__(self.table)
        self._session = session
        self._columns: Sequence[Column] = ()
        self._following = self._stays = False
        self.rows: Array = np.empty(0, int)
        """The sheet's row in each of the table's."""
        self._sorter = session.channel(self)
        self._sorter.answered.connect(self._take_order)
        self._sample_timer = QTimer(self, singleShot=True, interval=_SAMPLE_DELAY_MS)
        self._sample_timer.timeout.connect(self._sample)
        self._sort_timer = QTimer(self, singleShot=True, interval=_SORT_DELAY_MS)
        self._sort_timer.timeout.connect(self._sort_unless_aimed_at)

        self.table.cells.sorted_by = 0, False
        self.table.horizontalHeader().sectionClicked.connect(self.sort_by)
        self.table.selectionModel().currentRowChanged.connect(self._choose)
        self.table.clicked.connect(self._choose)
        self.table.verticalScrollBar().valueChanged.connect(self._sample_soon)
        session.sheet_changed.connect(self._fill)
        session.shown_changed.connect(self._sort)
        session.state_changed.connect(self._sort_when_complete)
        session.figures_changed.connect(self.table.viewport().update)
        session.figures_changed.connect(self._sort_soon)
        session.values_changed.connect(self.sort_in_place)
        session.values_changed.connect(self._sample_soon)
        session.selection_changed.connect(self._follow)

    def sort_by(self, column: int) -> None:
        """Numbers begin with the largest and text with the first; once more turns that round."""
        if self._columns and self._columns[column].key:
            descending = self._columns[column].heading.right
            if self.table.cells.sorted_by == (column, descending):
                descending = not descending
            self.table.cells.sorted_by = column, descending
            self.table.horizontalHeader().viewport().update()
            self._sort()

    def _fill(self) -> None:
        sheet, first = self._session.sheet, not self._columns
        self._sorter.drop()
        if sheet is None:
            self.rows = np.empty(0, int)
            self.table.show_rows(self.table.cells.headings, ())
            return
        at, descending = self.table.cells.sorted_by or (0, False)
        title = "name" if first else self._columns[at].heading.title
        self._columns = [self._fitted(column, sheet) for column in sheet.columns()]
        titles = [column.heading.title for column in self._columns]
        # Another pairing may bring columns, or take them away.
        self.table.cells.sorted_by = (
            (titles.index(title), descending) if title in titles else (0, False)
        )
        self.rows = np.empty(0, int)
        names = self._digits_needed(self._columns[0], sheet) + 2
        self.table.stretch_limits = min(names, _WIDEST_NAMES), names + 8
        self._take_order(np.arange(len(sheet.names)))
        if first and sheet.SORTED_BY:
            self.sort_by(titles.index(sheet.SORTED_BY))

    def _fitted(self, column: Column, sheet: Sheet) -> Column:
        if column.heading.width != FITTED:
            return column
        width = min(self._digits_needed(column, sheet), _WIDEST_FITTED)
        return column._replace(heading=column.heading._replace(width=width))

    def _digits_needed(self, column: Column, sheet: Sheet) -> int:
        """Judged by some of the rows, and by the largest tensors."""
        count = len(sheet.names)
        rows = [*range(0, count, count // _FITTED_ROWS + 1), *sheet.sizes.argsort()[-4:].tolist()]
        texts = {f"{column.heading.title} ↓", *(column.cell(row).text for row in rows)}
        advance = self.fontMetrics().horizontalAdvance
        return max(map(advance, texts)) // advance("0") + 1

    def _sort_when_complete(self) -> None:
        if self._session.state in ("complete", "stopped"):
            self._sort_timer.stop()
            self._sort()

    def _sort_soon(self) -> None:
        by_figure = (self.table.cells.sorted_by or (0,))[0] > 0
        if by_figure and self._session.state == "scanning" and not self._sort_timer.isActive():
            self._sort_timer.start()

    def _sort_unless_aimed_at(self) -> None:
        """No row slips away from under a click, and a chosen row that is in view stays so."""
        table, viewport = self.table, self.table.viewport()
        if viewport.underMouse():
            return
        is_in_view = table.visualRect(table.currentIndex()).intersects(viewport.rect())
        if is_in_view and self._session.row is not None:
            self._sort()
        else:
            self.sort_in_place()

    def sort_in_place(self) -> None:
        """The figures have changed under the user's eyes, so the table is not scrolled."""
        if not self._sorter.busy:
            self._sort()
            self._stays = True

    def _sort(self) -> None:
        self._stays = False
        column, descending = self.table.cells.sorted_by or (0, False)
        if self._session.sheet and (key := self._columns[column].key):
            self._sorter.send(Sort(self._session.in_view(), key, descending))

    def _take_order(self, rows: Array) -> None:
        if np.array_equal(rows, self.rows) and rows.size:
            return
        top = self.table.verticalScrollBar().value() if self._stays and self.rows.size else None
        self.rows, columns = rows, self._columns
        headings = [column.heading for column in columns]
        self.table.show_cells(headings, rows.size, lambda at, c: columns[c].cell(int(rows[at])))
        empty = (
            "No tensor passes the filter."
            if self._session.shown is not None
            else "There are no tensors in it."
        )
        is_early = self._session.sheet is not None and self._session.sheet.is_provisional
        self.say("" if rows.size or is_early else empty)
        self.table.scrollToTop()
        self._follow()
        if top is not None:
            self.table.verticalScrollBar().setValue(top)
        self._sample_soon()

    def _choose(self, index: QModelIndex) -> None:
        if index.isValid() and not self._following:
            self._following = True
            self._session.choose(int(self.rows[index.row()]))
            self._following = False

    def _follow(self) -> None:
        if self._following:
            return
        self._following = True
        found = np.flatnonzero(self.rows == self._session.row)
        if found.size:
            self.table.setCurrentIndex(self.table.cells.index(int(found[0]), 0))
        else:
            self.table.clearSelection()
        self._following = False

    def _sample_soon(self) -> None:
        if not self._sample_timer.isActive() and len(self._session.sources) == 1:
            self._sample_timer.start()

    def _sample(self) -> None:
        first = max(self.table.rowAt(0), 0)
        count = self.table.viewport().height() // self.table.verticalHeader().defaultSectionSize()
        self._session.sample(self.rows[first : first + count + 2].tolist())

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._sample_soon()
