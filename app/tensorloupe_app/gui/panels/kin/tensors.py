"""The weights of a survey, one of which can be looked at across all the models."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QModelIndex, Qt, Signal
from PySide6.QtWidgets import QWidget

from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit.widgets import Field, column, row
from tensorloupe_app.gui.requests.sheets import Filter
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.sheets.cells import Cell, Heading
from tensorloupe_app.gui.sheets.facts import share_cell
from tensorloupe_app.gui.sheets.kin import KinSheet
from tensorloupe_app.gui.tables.table import Table

_HEADINGS = Heading("weight", 0), Heading("farthest", 8, True)


class TensorList(QWidget):
    chosen = Signal(object)
    """With a slot."""

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self._sheet: KinSheet | None = None
        self.slots: Sequence[int] = ()
        self.filter, self.table = Field("Filter", "Filter the weights"), Table("Weights")
        self.table.stretch_limits = 6, 1000
        self.table.setSelectionMode(Table.SelectionMode.SingleSelection)
        self.table.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.header = row(self.filter, margins=(6, 4, 6, 4))
        self.header.setObjectName("header")
        column(self, self.header, self.table)
        self._filterer = Channel(worker, self)
        self._filterer.answered.connect(self._take_mask)
        self.filter.textChanged.connect(self._refilter)
        self.table.selectionModel().currentRowChanged.connect(self._choose)
        self.table.horizontalHeader().sectionClicked.connect(self._sort_by)

    def show_sheet(self, sheet: KinSheet) -> None:
        self._sheet = sheet
        self._take_mask(np.zeros(len(sheet.names), bool))
        self._refilter()

    def unmark(self) -> None:
        self.table.selectionModel().clear()

    def _sort_by(self, at: int) -> None:
        self.table.cells.sorted_by = (at, True) if at else None
        self._refilter()

    def _refilter(self) -> None:
        if self._sheet:
            self._filterer.send(Filter(self._sheet.names, self.filter.text(), None))

    def _take_mask(self, shown: Array) -> None:
        assert self._sheet
        names, farthest = self._sheet.names, self._sheet.farthest
        is_by_distance = self.table.cells.sorted_by is not None
        order = np.argsort(-farthest) if is_by_distance else np.array(self._sheet.by_name, int)
        self.slots = slots = order[shown[order]].tolist()

        def cell(at: int, column: int) -> Cell:
            error = float(farthest[slots[at]])
            return (
                share_cell(error if error == error else None) if column else Cell(names[slots[at]])
            )

        self.table.show_cells(_HEADINGS, len(slots), cell)

    def _choose(self, index: QModelIndex) -> None:
        if index.isValid():
            self.chosen.emit(self.slots[index.row()])
