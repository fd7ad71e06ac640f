"""The one table model: any function from a row and a column to a `Cell`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt

from tensorloupe_app.gui.kit.widgets import tooltip
from tensorloupe_app.gui.sheets.cells import Cell, Heading

AnyIndex: TypeAlias = QModelIndex | QPersistentModelIndex
ROOT = QModelIndex()
TEXT_ROLES = (Qt.ItemDataRole.DisplayRole.value, Qt.ItemDataRole.AccessibleTextRole.value)
TIP_ROLE = Qt.ItemDataRole.ToolTipRole.value
_ALIGNMENT_ROLE = Qt.ItemDataRole.TextAlignmentRole.value
_LEFT = (Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter).value
_RIGHT = (Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter).value
FLAGS = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable


class CellModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.headings: Sequence[Heading] = ()
        self.count = 0
        self.sorted_by: tuple[int, bool] | None = None
        """A column, and whether it descends."""
        self.cell: Callable[[int, int], Cell] = lambda row, column: Cell()

    def show(
        self, headings: Sequence[Heading], count: int, cell: Callable[[int, int], Cell]
    ) -> None:
        self.beginResetModel()
        self.headings, self.count, self.cell = headings, count, cell
        self.endResetModel()

    def texts(self, rows: Iterable[int]) -> Iterator[list[str]]:
        """The exact text of these rows. It goes on to work after the model has changed."""
        cell, columns = self.cell, [at for at, h in enumerate(self.headings) if h.title]
        return ([cell(row, column).full for column in columns] for row in rows)

    def rowCount(self, parent: AnyIndex = ROOT) -> int:
        return 0 if parent.isValid() else self.count

    def columnCount(self, parent: AnyIndex = ROOT) -> int:
        return 0 if parent.isValid() else len(self.headings)

    def flags(self, index: AnyIndex) -> Qt.ItemFlag:
        return FLAGS

    def data(self, index: AnyIndex, role: int = TEXT_ROLES[0]) -> Any:
        if role in TEXT_ROLES:
            return self.cell(index.row(), index.column()).text
        return tooltip(self.cell(index.row(), index.column()).full) if role == TIP_ROLE else None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if orientation != Qt.Orientation.Horizontal or section >= len(self.headings):
            return None
        if role == _ALIGNMENT_ROLE:
            return _RIGHT if self.headings[section].right else _LEFT
        if role not in TEXT_ROLES:
            return None
        title, _, right = self.headings[section]
        if self.sorted_by is None or self.sorted_by[0] != section:
            return title
        arrow = "↓" if self.sorted_by[1] else "↑"
        return f"{arrow} {title}" if right else f"{title} {arrow}"
