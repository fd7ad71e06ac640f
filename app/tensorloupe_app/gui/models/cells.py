"""The one table model: any function from a row and a column to a `Cell`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt

from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import DType, Value
from tensorloupe.tensor.findings import Severity
from tensorloupe_app.gui.theme import Tone
from tensorloupe_app.gui.widgets import tooltip

AnyIndex: TypeAlias = QModelIndex | QPersistentModelIndex

ROOT = QModelIndex()
SEVERITY_MARKS: dict[Severity, tuple[str, Tone]] = {
    "critical": ("✖", "critical"),
    "warning": ("▲", "warning"),
    "info": ("•", "muted"),
}

TEXT_ROLES = (Qt.ItemDataRole.DisplayRole.value, Qt.ItemDataRole.AccessibleTextRole.value)
TIP_ROLE = Qt.ItemDataRole.ToolTipRole.value
_ALIGNMENT_ROLE = Qt.ItemDataRole.TextAlignmentRole.value
_LEFT = (Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter).value
_RIGHT = (Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter).value
FLAGS = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable


class Cell(NamedTuple):
    text: str = ""
    exact: str | None = None
    """For the tooltip, the clipboard and CSV, where that is not the text itself."""
    tone: Tone = "text"
    aside: str = ""
    """Muted text after it."""
    bar: float | None = None
    """The share of the cell, from 0 to 1, that a bar fills."""
    spark: Sequence[float] = ()
    """The heights of a tiny histogram, from 0 to 1."""
    heading: bool = False

    @property
    def full(self) -> str:
        return self.text if self.exact is None else self.exact


class Heading(NamedTuple):
    title: str
    width: int
    """In digits. Columns with 0 share the room that is left."""
    right: bool = False


def figure(value: Value | None, *, sampled: bool = False, dtype: DType | None = None) -> Cell:
    """A number: four digits to read, and all of them to copy."""
    if value is None:
        return Cell(text.UNDEFINED, "", "muted")
    if sampled:
        return Cell(f"≈ {text.number(value)}", f"≈ {text.exact(value, dtype)}", "muted")
    return Cell(text.number(value), text.exact(value, dtype))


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
