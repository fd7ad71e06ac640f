"""A figure of each value of a pass, along the order of execution, on a logarithmic scale."""

import math
import re

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QPen, QPolygonF

from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.plots.pointable import Pointable
from tensorloupe_app.gui.sheets.courses import Course

_LEVELS = 8
_REACH = 14
"""In pixels across, within which the pointer takes the nearest point."""
_LAYER = re.compile(r"(?:^|[./])(\d+)(?:[./]|$)")
_BAND_ALPHA, _BENEATH_ALPHA = 56, 20
_EARLY_SHARE = 0.25


class CoursePlot(Pointable[tuple[int]]):
    """A spot is a place in the course. It is `chosen` with one of the sheet's rows.

    Zeros lie in a lane beneath the scale, and what is not finite in one above it.
    """

    def __init__(self) -> None:
        super().__init__("Along the run")
        self.setMinimumSize(240, 170)
        self.course: Course | None = None
        self._span = 0, 1
        self._lanes = False, False
        self._layers: list[tuple[int, str]] = []

    def show_course(self, course: Course | None) -> None:
        if not (course and self.course and np.array_equal(course.rows, self.course.rows)):
            self.spot = None
        self.course = course
        if course:
            is_judged = (course.figures != 0) & (np.arange(course.rows.size) < _judged(course))
            levels = [edge[is_judged] for edge in course.band or ()]
            levels += [np.array(course.ceiling[:1])] if course.ceiling else []
            known = np.concatenate([course.figures, *levels])
            powers = np.log10(known[np.isfinite(known) & (known > 0)])
            low, high = (powers.min(), powers.max()) if powers.size else (-8, 0)
            self._span = math.floor(low), math.floor(high) + 1
            self._lanes = bool((course.figures == 0).any()), bool(np.isinf(course.figures).any())
            self._layers = _layers_of(course)
        self.update()

    @property
    def area(self) -> QRectF:
        """Of the scale, without the lanes."""
        line = self.fontMetrics().height()
        left = self.fontMetrics().horizontalAdvance("0.0001 %") + line + 16
        top, below = (
            (2.4 + 1.4 * self._lanes[1]) * line + 10,
            (2 + 1.4 * self._lanes[0]) * line + 14,
        )
        return QRectF(left, top, self.width() - left - 16, self.height() - top - below)

    def points(self, figures: Array) -> tuple[Array, Array]:
        area, (low, high), lane = self.area, self._span, 1.4 * self.fontMetrics().height()
        with np.errstate(all="ignore"):
            ys = area.bottom() - (np.log10(figures) - low) / (high - low) * area.height()
        xs = self._across(np.arange(figures.size) + 0.5)
        return xs, ys.clip(
            area.top() - lane * self._lanes[1], area.bottom() + lane * self._lanes[0]
        )

    def _across(self, places: Array) -> Array:
        """A fault in every layer shows in the first, so what leads up to the mark is stretched."""
        count, early = (self.course.rows.size, _judged(self.course)) if self.course else (1, 1)
        shares = np.interp(places, (0, early, count), (0, max(early / count, _EARLY_SHARE), 1))
        return np.asarray(self.area.left() + shares * self.area.width())

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme_of(self).colour("base"))
            painter.setFont(paint.small_font(self))
            if course := self.course:
                self._draw_levels(painter, course)
                self._draw_layers(painter, course)
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                self._draw_band(painter, course)
                self._draw_points(painter, course)
                self._draw_mark(painter, course)
                self._draw_keys(painter, course)

    def _draw_levels(self, painter: QPainter, course: Course) -> None:
        theme, area, line = theme_of(self), self.area, painter.fontMetrics().height()
        (low, high), is_share = self._span, course.measure.is_share
        most = max(min(_LEVELS, int(area.height() / line / 1.5)), 1)
        powers = range(high, low - 1, -math.ceil((high - low) / most))
        levels = {
            10.0 ** min(p, 308): _power(p + 2, " %") if is_share else _power(p) for p in powers
        }
        levels |= {0.0: "0"} if self._lanes[0] else {}
        levels |= {math.inf: "NaN, Inf"} if self._lanes[1] else {}
        for y, told in zip(
            self.points(np.array([*levels]))[1].tolist(), levels.values(), strict=True
        ):
            painter.setPen(theme.colour("border", 140))
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
            painter.setPen(theme.colour("muted"))
            painter.drawText(QRectF(0, y - line / 2, area.left() - 6, line), paint.RIGHT, told)
        paint.draw_upright(painter, 6, area, f"{course.measure.title}, log scale")
        if course.ceiling:
            y = float(self.points(np.array(course.ceiling[:1]))[1][0])
            painter.setPen(QPen(theme.colour("warning"), 1, Qt.PenStyle.DashLine))
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
            box = QRectF(area.left() + 4, y + 1, area.width(), line)
            painter.drawText(box, paint.LEFT, course.ceiling[1])

    def _draw_layers(self, painter: QPainter, course: Course) -> None:
        """Each layer's number stands where it begins, as far as there is room."""
        theme, area, metrics = theme_of(self), self.area, painter.fontMetrics()
        line, count = metrics.height(), course.rows.size
        top, free = self.height() - 2 * line - 12, -math.inf
        for at, told in self._layers or [(at, str(at)) for at in range(0, count, count // 10 + 1)]:
            if (x := float(self._across(np.array(at)))) >= free:
                painter.setPen(theme.colour("border"))
                painter.drawLine(QPointF(x, top - 3), QPointF(x, top + line))
                painter.setPen(theme.colour("muted"))
                painter.drawText(QRectF(x + 3, top, 80, line), paint.LEFT, told)
                free = x + metrics.horizontalAdvance(max(told, "00", key=len)) + 9
        title = "values in the order of execution" + ", by layer" * bool(self._layers)
        painter.drawText(
            QRectF(area.left(), top + line + 4, area.width(), line), paint.CENTRE, title
        )

    def _draw_band(self, painter: QPainter, course: Course) -> None:
        """It ends with the divergence: what follows is not judged."""
        if course.band is None:
            return
        area, count = self.area, _judged(course)
        xs = self._across(np.arange(count + 1)).repeat(2)[1:-1].tolist()
        low, high = (
            list(
                map(
                    QPointF,
                    xs,
                    np.nan_to_num(ys[:count]).clip(area.top(), area.bottom()).repeat(2).tolist(),
                )
            )
            for _, ys in map(self.points, course.band)
        )
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(theme_of(self).colour("added", _BAND_ALPHA))
        painter.drawPolygon(QPolygonF([*low, *reversed(high)]))
        painter.setBrush(theme_of(self).colour("added", _BENEATH_ALPHA))
        painter.drawPolygon(QPolygonF([*low, QPointF(xs[-1], area.bottom()), area.bottomLeft()]))

    def _draw_points(self, painter: QPainter, course: Course) -> None:
        theme, (xs, ys) = theme_of(self), self.points(course.figures)
        size = min(max(1.6 * self.area.width() / xs.size, 4.0), 7.0)
        for at in np.flatnonzero(~np.isnan(ys)).tolist():
            painter.setPen(QPen(theme.colour(course.tones[at]), size, c=Qt.PenCapStyle.RoundCap))
            painter.drawPoint(QPointF(xs[at], ys[at]))
        if self.spot and not math.isnan(ys[self.spot]):
            painter.setPen(QPen(theme.colour("text"), 1.5))
            painter.setBrush(Qt.BrushStyle.NoBrush)
            painter.drawEllipse(QPointF(xs[self.spot], ys[self.spot]), 6, 6)

    def _draw_mark(self, painter: QPainter, course: Course) -> None:
        if course.mark is None:
            return
        (at, words), area, line = course.mark, self.area, painter.fontMetrics().height()
        x, y = (float(each[at]) for each in self.points(course.figures))
        colour = theme_of(self).colour("critical")
        painter.setPen(QPen(colour, 1, Qt.PenStyle.DashLine))
        painter.drawLine(QPointF(x, line + 8), QPointF(x, self.height() - 2 * line - 15))
        painter.setPen(QPen(colour, 2))
        painter.setBrush(Qt.BrushStyle.NoBrush)
        if not math.isnan(y):
            painter.drawEllipse(QPointF(x, y), 8, 8)
        if x < area.center().x():
            box, side = QRectF(x + 6, line + 6, area.right() - x - 6, line), paint.LEFT
        else:
            box, side = QRectF(area.left(), line + 6, x - 6 - area.left(), line), paint.RIGHT
        paint.draw_text(painter, box, side, words, Qt.TextElideMode.ElideLeft)

    def _draw_keys(self, painter: QPainter, course: Course) -> None:
        theme, area = theme_of(self), self.area
        strip = QRectF(area.left(), 4, area.width() + 12, painter.fontMetrics().height())
        keys = [(theme.colour(tone), words) for tone, words in course.keys if tone in course.tones]
        if course.band:
            keys.insert(0, (theme.colour("added", _BAND_ALPHA), "expected to limit"))
        for colour, words in reversed(keys):
            strip.setRight(paint.draw_key(painter, strip, colour, "", words, theme))

    def _choose(self, spot: tuple[int]) -> None:
        if self.course:
            self.chosen.emit(int(self.course.rows[spot]))

    def _spot_at(self, point: QPointF) -> tuple[int] | None:
        area = self.area
        if self.course is None or not area.left() - _REACH <= point.x() <= area.right() + _REACH:
            return None
        xs, ys = self.points(self.course.figures)
        across = np.abs(xs - point.x())
        gaps = np.hypot(across, np.nan_to_num(ys - point.y(), nan=self.height()))
        return (int(np.where(across <= max(_REACH, across.min()), gaps, np.inf).argmin()),)

    def _moved(self, down: int, across: int) -> tuple[int] | None:
        if self.course is None:
            return None
        (at,) = self.spot or (self.course.mark[0] if self.course.mark else 0,)
        return ((at + across + down) % self.course.rows.size,)


def _judged(course: Course) -> int:
    """How many values lead up to the mark, with it."""
    return course.mark[0] + 1 if course.mark else course.rows.size


def _power(exponent: int, unit: str = "") -> str:
    return (f"{10.0**exponent:,g}" if -4 <= exponent <= 5 else f"1e{exponent}") + unit


def _layers_of(course: Course) -> list[tuple[int, str]]:
    """The place at which each numbered layer begins."""
    layers: list[tuple[int, str]] = []
    for at, module in enumerate(course.modules):
        if (found := _LAYER.search(module)) and not (layers and layers[-1][1] == found[1]):
            layers.append((at, found[1]))
    return layers
