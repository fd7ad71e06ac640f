"""The Values view: a grid over the whole tensor."""

import cmath
from functools import partial

from PySide6.QtWidgets import QComboBox

from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import transpose
from tensorloupe.tensor.dtypes import Kind, Value, kind_of
from tensorloupe.tensor.labels import spelled
from tensorloupe.tensor.planes import Cell
from tensorloupe.tensor.regions import Index
from tensorloupe.tensor.slicing import parse_index
from tensorloupe_app.gui.kit.theme import Tone
from tensorloupe_app.gui.kit.widgets import Field, Line, column, row
from tensorloupe_app.gui.panels.tensor.view import View
from tensorloupe_app.gui.requests.values import ReadValues, Values, exact_rows
from tensorloupe_app.gui.sheets.subject import Group
from tensorloupe_app.gui.tables.value_grid import Key, Shown, ValueGrid

_LONGEST_TEXT = 200
_TOKEN_DIGITS = 14


class ValuesView(View):
    TITLE = "Values"
    READS_ALL = False

    def build(self) -> None:
        self.grid = ValueGrid()
        self.readout = Line()
        self.side = QComboBox()
        self.side.setAccessibleName("The side whose values are shown")
        self.side.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.index = Field("Go to index", "Go to index…")
        self.index.setFixedWidth(150)
        footer = row(self.readout, self.side, self.index)
        self.labels = Line()
        self.labels.setContentsMargins(8, 4, 8, 0)
        column(self.content, self.grid, self.labels, footer).setStretch(0, 1)
        self.setFocusProxy(self.grid)
        self._group: Group | None = None
        self._at = 0
        self._values: dict[Cell, tuple[Value, ...]] = {}
        self._reader = self.channel()
        self._reader.answered.connect(self._take)
        self.grid.moved.connect(self._ask)
        self.grid.pointed.connect(self._describe)
        self.side.activated.connect(self._show_side)
        self.index.returnPressed.connect(self._go_to_typed)

    def obstacle(self) -> str:
        return "" if any(group.plane.matrix.size for group in self.groups) else super().obstacle()

    def clear(self) -> None:
        self._group, self._values, self.grid.cells = None, {}, {}
        self.grid.label = lambda direction, at: ""
        self.grid.keys = ()
        self.grid.viewport().update()
        self.readout.set("")
        self.labels.set("")
        self.labels.setVisible(any(side.labels for group in self.groups for side in group.sides))
        self.index.set_fault("")

    def fill(self, same_tensor: bool) -> None:
        if self.renewing:
            shown = self.grid.cells
            self._show_side()
            self.grid.cells = shown
            return
        titles = [side.title for group in self.groups for side in group.sides]
        wanted = self.side.currentText() or "B"
        self.side.clear()
        self.side.addItems(titles)
        self.side.setCurrentIndex(titles.index(wanted) if wanted in titles else 0)
        self.side.setVisible(len(titles) > 1)
        if not same_tensor:
            self.grid.shape = (0, 0)
        self._show_side()

    def go_to(self, index: Index) -> None:
        if self._group and (cell := self._group.cell_of(index)):
            self.grid.go_to(self._turned(cell))

    def _show_side(self) -> None:
        choices = [(group, at) for group in self.groups for at in range(len(group.sides))]
        self._group, self._at = group, at = choices[self.side.currentIndex()]
        matrix = self._matrices(group)[at]
        self.grid.label = partial(self._label, group)
        self.grid.rows_of_text = partial(exact_rows, matrix)
        height, width = matrix.shape
        digits = len(self._label(group, 0, height - 1).rpartition(" ")[2]) if matrix.size else 1
        down = int(group.plane.is_line)
        digits += _TOKEN_DIGITS * group.names_tokens(down)
        keys = zip(group.label_names(down), group.label(down), strict=True)
        self.grid.keys = [Key(name, str(widest)) for name, widest in keys]
        self.grid.key_values = partial(group.label, down)
        heading = spelled(group.label_names(1 - down), group.label(1 - down), " ")
        self.grid.show_shape((height, width), _digits_for(matrix), digits, heading)

    def _matrices(self, group: Group) -> tuple[LazyArray, ...]:
        """A line runs down the grid, as a column."""
        return tuple(transpose(p.matrix, (1, 0)) if p.is_line else p.matrix for p in group.planes)

    def _turned(self, cell: Cell) -> Cell:
        return cell[::-1] if self._group and self._group.plane.is_line else cell

    def _label(self, group: Group, direction: int, at: int) -> str:
        if group.plane.is_line:
            direction = 1 - direction
        if group.label_names(direction):
            return group.name(direction, at)
        return f"{group.token(direction, at)}  {group.plane.label(direction, at)}".strip()

    def _ask(self) -> None:
        if self._group and self.session.state != "stale":
            matrices = self._matrices(self._group)
            self._reader.send(ReadValues(matrices, self.grid.visible(0), self.grid.visible(1)))

    def _take(self, values: Values) -> None:
        self._values = values.by_cell
        self.grid.cells = {cell: _shown(found, self._at) for cell, found in self._values.items()}
        self.grid.viewport().update()
        self._describe(self.grid.current)

    def _describe(self, cell: Cell) -> None:
        if self._group and cell in self._values:
            self.readout.set(self._group.describe(self._turned(cell), self._values[cell]))
            self.labels.set(self._group.labels_at(self._turned(cell)))

    def _go_to_typed(self) -> None:
        if self._group is None:
            return
        try:
            index = parse_index(self.index.text(), self._group.plane.source.shape)
        except Error as error:
            self.index.set_fault(str(error))
            self.readout.set(str(error))
            return
        self.index.set_fault("")
        self.session.choose(self.session.row, index)
        self.grid.setFocus()


def _shown(values: tuple[Value, ...], side: int) -> Shown:
    value = values[side]
    changed = bool(values[2]) if len(values) == 3 else len(values) == 2 and values[0] != values[1]
    tone: Tone = "text"
    if isinstance(value, str | bytes):
        value = value[:_LONGEST_TEXT]
    elif not value or not cmath.isfinite(value):
        tone = "critical" if value else "muted"
    return Shown(text.number(value), tone, changed)


def _digits_for(matrix: LazyArray) -> int:
    kind = kind_of(matrix.dtype)
    if kind is Kind.INTEGER:
        return len(f"{-(256**matrix.dtype.itemsize):,}") * 9 // 10 + 1
    return {Kind.BOOL: 6, Kind.FLOAT: 10, Kind.COMPLEX: 20}.get(kind, 28)
