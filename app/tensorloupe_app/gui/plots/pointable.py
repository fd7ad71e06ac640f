"""What the plots of a whole model share: one spot under the pointer or the keyboard's cursor."""

from typing import Generic, TypeVar

from PySide6.QtCore import QEvent, QPointF, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QWidget

from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.plots.zoomable import ARROWS

S = TypeVar("S")


class Pointable(QWidget, Generic[S]):
    pointed = Signal(object)
    """With a spot, or None."""
    chosen = Signal(object)

    def __init__(self, name: str) -> None:
        super().__init__()
        paint.mark_as_plot(self, name)
        self.setMouseTracking(True)
        self.spot: S | None = None

    def _spot_at(self, point: QPointF) -> S | None:
        raise NotImplementedError

    def _moved(self, down: int, across: int) -> S | None:
        """From the spot, or from the first if there is none."""
        raise NotImplementedError

    def _choose(self, spot: S) -> None:
        self.chosen.emit(spot)

    def _point_at(self, spot: S | None) -> None:
        if spot != self.spot:
            self.spot = spot
            self.pointed.emit(spot)
            self.update()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        spot = self._spot_at(event.position())
        self.setCursor(Qt.CursorShape.PointingHandCursor if spot else Qt.CursorShape.ArrowCursor)
        self._point_at(spot)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)
        if self.spot and event.button() == Qt.MouseButton.LeftButton:
            self._choose(self.spot)

    def leaveEvent(self, event: QEvent) -> None:
        self._point_at(None)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self.spot and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Space):
            self._choose(self.spot)
        elif move := ARROWS.get(event.key()):
            self._point_at(self._moved(*(move if self.spot else (0, 0))))
        else:
            super().keyPressEvent(event)
