"""A tensor's name, each part of which leads to its layer."""

import re

from PySide6.QtCore import QEvent, QPointF, Qt, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent

from tensorloupe_app.gui.kit.widgets import Line


class Crumbs(Line):
    chosen = Signal(int)
    """With how many of the name's parts lead up to the pointer."""

    def __init__(self) -> None:
        super().__init__("title", stretch=False)
        self.is_name = False
        self._pointed = 0
        self.setMouseTracking(True)

    def edges(self) -> list[int]:
        """Where each part but the last ends, in pixels. None does while the name is cut short."""
        name, advance = self.text(), self.fontMetrics().horizontalAdvance
        if not self.is_name or advance(name) > self.contentsRect().width():
            return []
        return [advance(name[: found.start()]) for found in re.finditer("[./]", name)]

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        x = event.position().x()
        self._pointed = next((at for at, edge in enumerate(self.edges(), 1) if x <= edge), 0)
        shape = Qt.CursorShape
        self.setCursor(shape.PointingHandCursor if self._pointed else shape.ArrowCursor)
        self.update()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)
        if self._pointed and event.button() == Qt.MouseButton.LeftButton:
            self.chosen.emit(self._pointed)

    def leaveEvent(self, event: QEvent) -> None:
        self._pointed = 0
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if 0 < self._pointed <= len(edges := self.edges()):
            with QPainter(self) as painter:
                y = self.height() - 1
                painter.drawLine(QPointF(0, y), QPointF(edges[self._pointed - 1], y))
