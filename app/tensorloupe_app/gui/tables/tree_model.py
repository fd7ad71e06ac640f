"""The Qt model of the layer tree. Its items are made only as their parents are opened."""

from bisect import bisect_right
from typing import Any

import numpy as np
from PySide6.QtCore import QAbstractItemModel, QModelIndex, Qt

from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.outline import Node
from tensorloupe_app.gui.kit.widgets import tooltip
from tensorloupe_app.gui.sheets.cells import Cell
from tensorloupe_app.gui.sheets.sheet import Sheet
from tensorloupe_app.gui.tables.cell_model import FLAGS, ROOT, TEXT_ROLES, TIP_ROLE, AnyIndex


class _Item:
    __slots__ = ("children", "node", "number", "parent", "row")

    def __init__(self, node: Node, number: int, parent: int, row: int) -> None:
        self.node = node
        self.number = number
        self.parent = parent
        self.row = row
        self.children: list[_Item] | None = None


class TreeModel(QAbstractItemModel):
    """One column. The delegate draws a node's figures into the same row."""

    def __init__(self) -> None:
        super().__init__()
        self.sheet: Sheet | None = None
        self._items = [_Item(Node("", 0, 0), 0, 0, 0)]
        self._shown_before: Array | None = None

    def show(self, sheet: Sheet | None, shown: Array | None = None) -> None:
        """The sheet's tree, with only the rows that are true in `shown`."""
        self.beginResetModel()
        self.sheet = sheet
        self._items = [_Item(sheet.root if sheet else Node("", 0, 0), 0, 0, 0)]
        self._shown_before = None if shown is None else np.concatenate([[0], shown.cumsum()])
        self.endResetModel()

    def node(self, index: AnyIndex) -> Node:
        return self._items[index.internalId()].node

    def cells(self, index: AnyIndex) -> list[Cell]:
        """The node's label, its badge, and its figures."""
        if self.sheet is None:
            return []
        node = self.node(index)
        name, *figures = self.sheet.tree_cells(node)
        return [name, self.sheet.badge(node.start, node.stop), *figures]

    def index_of_row(self, row: int) -> QModelIndex:
        """Of the tensor in one of the sheet's rows; invalid if it is filtered out."""
        item = self._items[0]
        while item.node.children:
            children = self._children(item)
            at = bisect_right(children, row, key=lambda child: child.node.start) - 1
            if at < 0 or row >= children[at].node.stop:
                return ROOT
            item = children[at]
        return self.createIndex(item.row, 0, item.number) if item.number else ROOT

    def _children(self, item: _Item) -> list[_Item]:
        if item.children is None:
            nodes, before = item.node.children, self._shown_before
            if before is not None:
                nodes = tuple(node for node in nodes if before[node.stop] > before[node.start])
            first = len(self._items)
            item.children = [_Item(n, first + row, item.number, row) for row, n in enumerate(nodes)]
            self._items += item.children
        return item.children

    def index(self, row: int, column: int, parent: AnyIndex = ROOT) -> QModelIndex:
        children = self._children(self._items[parent.internalId()])
        if column == 0 and 0 <= row < len(children):
            return self.createIndex(row, 0, children[row].number)
        return ROOT

    def parent(self, index: AnyIndex) -> QModelIndex:  # type: ignore[override]
        parent = self._items[self._items[index.internalId()].parent]
        return self.createIndex(parent.row, 0, parent.number) if parent.number else ROOT

    def hasChildren(self, parent: AnyIndex = ROOT) -> bool:
        return bool(self.node(parent).children)

    def rowCount(self, parent: AnyIndex = ROOT) -> int:
        return len(self._children(self._items[parent.internalId()]))

    def columnCount(self, parent: AnyIndex = ROOT) -> int:
        return 1

    def flags(self, index: AnyIndex) -> Qt.ItemFlag:
        return FLAGS

    def data(self, index: AnyIndex, role: int = TEXT_ROLES[0]) -> Any:
        if role in TEXT_ROLES:
            return self.node(index).label
        if role == TIP_ROLE:
            return tooltip("\n".join(cell.full for cell in self.cells(index) if cell.full))
        return None
