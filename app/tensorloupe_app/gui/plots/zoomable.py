"""What the painted maps of a matrix share: zooming, panning and pointing."""

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent, QResizeEvent, QWheelEvent
from PySide6.QtWidgets import QWidget

from tensorloupe.tensor.planes import Cell
from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.plots.viewport import Viewport

ZOOM_STEP = 1.6
ARROWS: dict[int, Cell] = {
    Qt.Key.Key_Up: (-1, 0),
    Qt.Key.Key_Down: (1, 0),
    Qt.Key.Key_Left: (0, -1),
    Qt.Key.Key_Right: (0, 1),
}


class Zoomable(QWidget):
    moved = Signal()
    hovered = Signal(object)
    """With a cell, or None."""

    def __init__(self, name: str) -> None:
        super().__init__()
        paint.mark_as_plot(self, name)
        self.setMouseTracking(True)
        self.setMinimumSize(160, 100)
        self.view = Viewport()
        self.cursor_cell: Cell | None = None
        self._grabbed: QPointF | None = None

    def areas(self) -> list[QRectF]:
        """Where the matrix is drawn: once or several times, in one size."""
        raise NotImplementedError

    def lay_out(self) -> None:
        if areas := self.areas():
            self.view.resize((int(areas[0].height()), int(areas[0].width())))
        self._changed()

    def zoom(self, factor: float) -> None:
        self.view.zoom_by(factor, (self.view.size[0] / 2, self.view.size[1] / 2))
        self._changed()

    def fit(self) -> None:
        self.view.fit()
        self._changed()

    def _changed(self) -> None:
        self.update()
        self.moved.emit()

    def _pixel_at(self, point: QPointF) -> tuple[float, float] | None:
        area = next((area for area in self.areas() if area.contains(point)), None)
        return None if area is None else (point.y() - area.top(), point.x() - area.left())

    def _cell_at(self, pixel: tuple[float, float]) -> Cell:
        view = self.view
        row, column = (min(int(view.to_cell(a, pixel[a])), view.shape[a] - 1) for a in (0, 1))
        return row, column

    def _hover(self, point: QPointF | None) -> None:
        pixel = None if point is None else self._pixel_at(point)
        self._point_at(self._cell_at(pixel) if pixel else None)

    def _point_at(self, cell: Cell | None) -> None:
        if cell != self.cursor_cell:
            self.cursor_cell = cell
            self.hovered.emit(cell)
            self.update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.lay_out()

    def wheelEvent(self, event: QWheelEvent) -> None:
        if pixel := self._pixel_at(event.position()):
            self.view.zoom_by(ZOOM_STEP ** (event.angleDelta().y() / 120), pixel)
            self._hover(event.position())
            self._changed()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._grabbed = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._grabbed is not None and event.buttons() & Qt.MouseButton.LeftButton:
            shift, self._grabbed = event.position() - self._grabbed, event.position()
            self.view.pan_by((shift.y(), shift.x()))
            self._changed()
        self._hover(event.position())

    def leaveEvent(self, event: QEvent) -> None:
        self._hover(None)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if direction := ARROWS.get(event.key()):
            height, width = self.view.size
            self.view.pan_by((-direction[0] * height / 5, -direction[1] * width / 5))
            self._changed()
        elif event.text() in ("+", "=", "-"):
            self.zoom(1 / ZOOM_STEP if event.text() == "-" else ZOOM_STEP)
        elif event.text() == "0":
            self.fit()
        else:
            super().keyPressEvent(event)
