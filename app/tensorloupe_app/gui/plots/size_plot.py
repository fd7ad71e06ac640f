"""Files as points: their size against their error."""

from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QPen

from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.plots.depth_plot import colour_of, round_levels
from tensorloupe_app.gui.plots.pointable import Pointable

_UNITS = ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "bytes"))
_LONGEST_NAME = 240
_REACH = 40


class Point(NamedTuple):
    name: str
    nbytes: int
    error: float
    style: int


class SizePlot(Pointable[tuple[int]]):
    """A spot holds a point's number. A line joins those that no smaller file beats."""

    def __init__(self) -> None:
        super().__init__("Size against error")
        self.setMinimumSize(240, 150)
        self.points: Sequence[Point] = ()
        self._title, self._sizes, self._top = "", (0.0, 1.0), 1.0

    def show_points(self, points: Sequence[Point], title: str) -> None:
        self.points, self._title, self.spot = points, title, None
        sizes = [each.nbytes for each in points] or [1]
        margin = max(max(sizes) - min(sizes), 0.1 * max(sizes), 1) * 0.08
        self._sizes = max(min(sizes) - margin, 0), max(sizes) + 3 * margin
        self._top = 1.15 * max((each.error for each in points), default=0) or 1.0
        self.update()

    @property
    def area(self) -> QRectF:
        line = self.fontMetrics().height()
        left = self.fontMetrics().horizontalAdvance("0.000e-00") + line + 8
        return QRectF(left, line, self.width() - left - 30, self.height() - 3 * line - 10)

    def place(self, nbytes: float, error: float) -> QPointF:
        area, (low, high) = self.area, self._sizes
        x = area.left() + (nbytes - low) / (high - low) * area.width()
        return QPointF(x, area.bottom() - error / self._top * area.height())

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme_of(self).colour("base"))
            painter.setFont(paint.small_font(self))
            self._draw_axes(painter)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            self._draw_front(painter)
            self._draw_points(painter)

    def _draw_axes(self, painter: QPainter) -> None:
        theme, area, line = theme_of(self), self.area, painter.fontMetrics().height()
        for level in round_levels(0, self._top):
            y = self.place(0, level).y()
            painter.setPen(theme.colour("border", 140))
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
            painter.setPen(theme.colour("muted"))
            box = QRectF(0, y - line / 2, area.left() - 6, line)
            painter.drawText(box, paint.RIGHT, f"{100 * level:.6g} %")
        unit, name = next(each for each in _UNITS if self._sizes[1] >= each[0])
        for level in round_levels(*(end / unit for end in self._sizes)):
            box = QRectF(self.place(level * unit, 0).x() - 40, area.bottom() + 4, 80, line)
            painter.drawText(box, paint.CENTRE, f"{level:.6g}")
        below = QRectF(area.left(), area.bottom() + line + 6, area.width(), line)
        painter.drawText(below, paint.CENTRE, f"size, {name}")
        paint.draw_upright(painter, 6, area, self._title)

    def _draw_front(self, painter: QPainter) -> None:
        front: list[tuple[int, float]] = []
        for nbytes, error in sorted(each[1:3] for each in self.points):
            if not front or error < front[-1][1]:
                front.append((nbytes, error))
        painter.setPen(QPen(theme_of(self).colour("muted", 130), 1, Qt.PenStyle.DashLine))
        painter.drawPolyline([self.place(*each) for each in front])

    def _draw_points(self, painter: QPainter) -> None:
        metrics = painter.fontMetrics()
        places = [self.place(*each[1:3]) for each in self.points]
        taken = [QRectF(each.x() - 5, each.y() - 5, 10, 10) for each in places]
        for at, (point, place) in enumerate(zip(self.points, places, strict=True)):
            colour, size = colour_of(self, point.style), 14 if self.spot == (at,) else 9
            painter.setPen(QPen(colour, size, c=Qt.PenCapStyle.RoundCap))
            painter.drawPoint(place)
            width, line = (
                min(metrics.horizontalAdvance(point.name) + 4, _LONGEST_NAME),
                metrics.height(),
            )
            boxes = [
                QRectF(place.x() + across, place.y() + down * line, width, line)
                for down in (-1, 0, -2, 1, -3, 2)
                for across in (8, -8 - width)
            ]
            inside = (each for each in boxes if QRectF(self.rect()).contains(each))
            box = next((each for each in inside if not any(map(each.intersects, taken))), boxes[0])
            taken.append(box)
            paint.draw_text(painter, box, paint.LEFT, point.name, Qt.TextElideMode.ElideMiddle)

    def _spot_at(self, point: QPointF) -> tuple[int] | None:
        gaps = [(self.place(*each[1:3]) - point).manhattanLength() for each in self.points]
        return (gaps.index(min(gaps)),) if gaps and min(gaps) < _REACH else None

    def _moved(self, down: int, across: int) -> tuple[int] | None:
        (at,) = self.spot or (0,)
        return ((at + down + across) % len(self.points),) if self.points else None
