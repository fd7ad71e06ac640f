"""The heat map view: it asks for a picture of whatever its canvas has in view."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import get_args

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QComboBox, QWidget

from tensorloupe.measure.pictures import Frame, Reduction
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.planes import Cell
from tensorloupe.tensor.regions import Index
from tensorloupe.tensor.snapshot import travelling
from tensorloupe_app.gui.kit.range_field import RangeField
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.kit.widgets import Line, column, label, row
from tensorloupe_app.gui.panels.tensor.view import View
from tensorloupe_app.gui.plots.canvas import AxisHeading, Canvas
from tensorloupe_app.gui.plots.painting import Painting, Scale
from tensorloupe_app.gui.requests.pictures import Paint
from tensorloupe_app.gui.requests.slices import NormLines
from tensorloupe_app.gui.requests.values import ReadValues, Values
from tensorloupe_app.gui.sheets.subject import Group

_REDUCTIONS: tuple[Reduction, ...] = get_args(Reduction)
_HINT = "The wheel zooms, a drag pans, and a double click closes in."
_REPAINT_MS = 25
_FEWEST_LINES, _MOST_LINES = 16, 1 << 19


class LinkedMaps(QWidget):
    """The canvas of one group, kept supplied with pictures."""

    told = Signal(str, str)
    """With a cell's values, and its labels."""
    scaled = Signal(object)
    """With the `Scale` that its picture calls for."""

    def __init__(self, view: "HeatMapView") -> None:
        super().__init__()
        self.canvas = Canvas()
        column(self, self.canvas)
        self._session = view.session
        self._group: Group | None = None
        self._reduction: Reduction = "extreme"
        self._asked: object = None
        self._beside, self.limit = Scale(), 0.0
        self._painter, self._reader = view.channel(self), view.channel(self)
        self._normer = view.session.channel(self)
        self._normer.answered.connect(self._take_norms)
        self._painter.answered.connect(self._take)
        self._reader.answered.connect(self._describe)
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self._ask)
        self.canvas.moved.connect(self._ask_soon)
        self.canvas.hovered.connect(self._read)
        self.canvas.activated.connect(self._close_in)

    def show_group(
        self, group: Group | None, reduction: Reduction, keep_view: bool, *, renewed: bool = False
    ) -> None:
        self._group, self._reduction, self._asked = group, reduction, None
        self._beside = Scale()
        self._painter.drop()
        self._reader.drop()
        self._normer.drop()
        self.canvas.heads = group.ruling.heads if group and group.ruling else ()
        self.canvas.has_edges = group is not None and self._has_edges(group)
        self.canvas.row_name = partial(group.token, 0) if group and group.names_tokens(0) else None
        self.canvas.headings = _headings(group) if group else (None, None)
        titles = [side.title for side in group.sides] if group else []
        self.canvas.show_plane(group.plane if group else None, titles, keep_view=keep_view)
        if renewed:  # At once, or still newer values could slip in ahead of these.
            self._ask()

    def _has_edges(self, group: Group) -> bool:
        """Their norms take another pass, which only values that stay are given."""
        lengths, session = group.plane.matrix.shape, self._session
        fits = min(lengths) >= _FEWEST_LINES and max(lengths) <= _MOST_LINES
        is_plain = group.plane.group == (1, 1) and not group.sides[0].labels
        is_remote = session.sheet is not None and travelling(*session.sheet.snapshots)
        return fits and is_plain and session.steps.IS_STILL and not is_remote

    def _take_norms(self, norms: Sequence[Sequence[Array]]) -> None:
        self.canvas.norms = norms
        self.canvas.update()

    def go_to(self, index: Index) -> None:
        if self._group and (cell := self._group.cell_of(index)):
            self.canvas.go_to(cell)
            self._read(cell)

    def share_scale(self, beside: Scale) -> None:
        """With the other side of a pair of unequal shapes. A picture under way is awaited."""
        self._beside, painting = beside, self.canvas.painting
        is_current = painting and painting.exact and _key(painting.frame) == self._asked
        if painting and is_current and painting.beside != beside:
            self._paint(painting.frame)
        elif is_current:
            self._painter.drop()

    def _ask_soon(self) -> None:
        if self._group and not self._timer.isActive():
            self._timer.start(_REPAINT_MS if self.canvas.painting else 0)

    def _ask(self) -> None:
        canvas, frame = self.canvas, self.canvas.view.frame()
        if self._group is None or self._session.state == "stale" or _key(frame) == self._asked:
            return
        self._asked = _key(frame)
        if canvas.backdrop and _key(canvas.backdrop.frame) == self._asked:
            self._painter.drop()
            self._take(canvas.backdrop)
        else:
            self._paint(frame)

    def _paint(self, frame: Frame) -> None:
        if self._group is None or self._session.state == "stale":
            return
        sides, theme, last = self._group.matrices, theme_of(self), self.canvas.painting
        sketch = self.canvas.backdrop is None
        paint = Paint(
            sides, frame, self._reduction, theme, sketch, self._beside, last, limit=self.limit
        )
        if self._session.withheld(side._replace(array=frame.of(side.array)) for side in sides):
            paint = replace(paint, sketch_only=True)
        self._painter.send(paint)

    def _take(self, painting: Painting) -> None:
        height, width = self.canvas.view.shape
        self.canvas.painting = painting
        if painting.exact and painting.frame.cells == height * width:
            self.canvas.backdrop = painting
        lacks_norms = self.canvas.has_edges and not (self.canvas.norms or self._normer.busy)
        if self._group and painting.exact and lacks_norms:
            self._normer.send(NormLines(self._group, tuple(pane.limit for pane in painting.panes)))
        self.canvas.update()
        self._read(self.canvas.cursor_cell)
        if painting.beside != self._beside:
            self.share_scale(self._beside)
        self.scaled.emit(painting.needs)

    def _read(self, cell: Cell | None) -> None:
        cell = cell or self.canvas.marked
        if cell is None or self._group is None:
            self._reader.drop()
            self.told.emit("", "")
            return
        matrices = tuple(plane.matrix for plane in self._group.planes)
        self._reader.send(
            ReadValues(matrices, range(cell[0], cell[0] + 1), range(cell[1], cell[1] + 1))
        )

    def _describe(self, values: Values) -> None:
        ((cell, found),) = values.by_cell.items()
        if self._group:
            told = self._group.describe(cell, found) + self._about_pixel(cell)
            self.told.emit(told, self._group.labels_at(cell))

    def _about_pixel(self, cell: Cell) -> str:
        """What the colour under the pointer stands for, where that is more than one cell."""
        painting = self.canvas.painting
        if painting is None or not painting.exact:
            return ""
        rows, columns = painting.frame
        inside = rows.start <= cell[0] < rows.stop and columns.start <= cell[1] < columns.stop
        if not inside or rows.step == columns.step == 1:
            return ""
        picture = painting.panes[-1].picture
        at = (cell[0] - rows.start) // rows.step, (cell[1] - columns.start) // columns.step
        value = max(float(picture.high[at]), float(picture.low[at]), key=abs)
        block = text.shape((rows.step, columns.step))
        return f"   ·   {self._reduction} of this pixel's {block} cells: {text.number(value)}"

    def _close_in(self, cell: Cell) -> None:
        if self._group:
            self._session.choose(self._session.row, self._group.plane.index_of(cell))


def _headings(group: Group) -> tuple[AxisHeading | None, AxisHeading | None]:
    def heading(direction: int, remark: str) -> AxisHeading | None:
        def tick(at: int | None) -> str:
            return ", ".join(map(str, group.label(direction, at)))

        if names := group.label_names(direction):
            return AxisHeading(", ".join(names) + remark, tick, tick(None))
        plane, titles = group.plane, group.ruling.titles if group.ruling else ()
        if not titles or len(axes := plane.source_axes(direction)) != 1 or not plane.matrix.size:
            return None
        position = partial(plane.label, direction)
        widest = max(position(0), position(plane.matrix.shape[direction] - 1), key=len)
        return AxisHeading(titles[axes[0]], position, widest)

    held = group.held_labels
    return heading(0, ""), heading(1, f"   ·   at {held}" if held else "")


def _key(frame: tuple[range, range]) -> object:
    """Ranges are equal when their items are, which says too little about where they stop."""
    return [(span.start, span.stop, span.step) for span in frame]


class HeatMapView(View):
    TITLE = "Heat map"
    READS_ALL = False

    def build(self) -> None:
        self.maps = LinkedMaps(self), LinkedMaps(self)
        self.readout = Line()
        self.reduction = QComboBox()
        self.reduction.setAccessibleName("What a pixel shows of its cells")
        self.reduction.addItems(["extreme", "mean", "RMS"])
        self.reduction.currentIndexChanged.connect(self._reduce_anew)
        self.range = RangeField(is_limit=True)
        self.range.chosen.connect(self._reduce_anew)
        self._both = both = row(*self.maps, margins=(0, 2, 0, 0))
        footer = row(
            self.readout, label("pixel", "muted"), self.reduction, self.range, margins=(8, 0, 8, 4)
        )
        self.labels = Line()
        self.labels.setContentsMargins(8, 0, 8, 0)
        column(self.content, both, self.labels, footer).setStretch(0, 1)
        self.maps[1].hide()
        for each, other in (self.maps, self.maps[::-1]):
            each.told.connect(self._tell)
            each.scaled.connect(other.share_scale)
        self.setFocusProxy(self.maps[0].canvas)

    def clear(self) -> None:
        self._tell("", "")
        self.labels.setVisible(any(side.labels for group in self.groups for side in group.sides))
        for each in self.maps:
            each.show_group(None, "extreme", keep_view=True)

    def fill(self, same_tensor: bool) -> None:
        groups = [group for group in self.groups if group.plane.matrix.size]
        self.maps[1].setVisible(len(groups) > 1)
        reduction = _REDUCTIONS[self.reduction.currentIndex()]
        if not same_tensor:
            self.range.forget()
        for each, group in zip(self.maps, groups, strict=False):
            each.canvas.setProperty("figure", self._both if groups[1:] else None)
            each.limit = self.range.ends[1] if self.range.ends else 0.0
            each.show_group(group, reduction, same_tensor, renewed=self.renewing)

    def go_to(self, index: Index) -> None:
        for each in self.maps:
            each.go_to(index)

    def zoom(self, factor: float | None) -> None:
        for each in self.maps:
            if factor:
                each.canvas.zoom(factor)
            else:
                each.canvas.fit()

    def _reduce_anew(self) -> None:
        self.fill(same_tensor=True)

    def _tell(self, told: str, labels: str) -> None:
        self.labels.set(labels)
        self.readout.set(told or _HINT, "" if told else "muted")
