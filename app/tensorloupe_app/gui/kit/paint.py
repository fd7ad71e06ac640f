"""Pieces that several of the painted widgets draw."""

import re

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetrics, QImage, QLinearGradient, QPainter
from PySide6.QtWidgets import QWidget

from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.text import printable
from tensorloupe_app.gui.kit.theme import Theme

LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
CENTRE = Qt.AlignmentFlag.AlignCenter

_BAR_WIDTH = 110
_NARROWEST_BAR = 28
_BLOCK = re.compile(r".*?[._/]\d+(?=[./])")
_END_DIGITS, _BLOCK_DIGITS = 15, 9


def mark_as_plot(widget: QWidget, name: str) -> None:
    """Let it take the keyboard, and be saved as a picture."""
    widget.setProperty("plot", True)
    widget.setAccessibleName(name)
    widget.setFocusPolicy(Qt.FocusPolicy.StrongFocus)


def small_font(widget: QWidget) -> QFont:
    font = QFont(widget.font())
    font.setPointSizeF(max(font.pointSizeF() * 0.88, 1.0))
    return font


def image_of(rgba: Array) -> QImage:
    """Over the array's own memory: use it at once."""
    height, width, _ = rgba.shape
    return QImage(rgba.data, width, height, 4 * width, QImage.Format.Format_RGBA8888)


def draw_cells(painter: QPainter, area: QRectF, rgba: Array) -> None:
    """Enlarged beforehand, since the viewer of a saved figure would blur them."""
    painter.drawImage(area, image_of(rgba).scaled(area.size().toSize() * 2))


def draw_upright(painter: QPainter, left: float, beside: QRectF, text: str) -> None:
    """The title of an upright axis."""
    painter.save()
    painter.rotate(-90)
    box = QRectF(-beside.bottom(), left, beside.height(), painter.fontMetrics().height())
    draw_text(painter, box, CENTRE, text)
    painter.restore()


def ink_on(red: int, green: int, blue: int) -> QColor:
    """Black or white, whichever reads on this colour."""
    return QColor("#101218" if 0.3 * red + 0.59 * green + 0.11 * blue > 140 else "#ffffff")


def draw_text(
    painter: QPainter,
    area: QRectF,
    alignment: Qt.AlignmentFlag,
    text: str,
    cut: Qt.TextElideMode = Qt.TextElideMode.ElideRight,
) -> None:
    painter.drawText(area, alignment, elided(painter.fontMetrics(), text, cut, int(area.width())))


def elided(metrics: QFontMetrics, text: str, cut: Qt.TextElideMode, width: int) -> str:
    """A name that is cut on the left keeps its block if it can: `encoder.block.3…q.weight`."""
    text = printable(text)
    shown = metrics.elidedText(text, cut, width)
    if shown == text or cut != Qt.TextElideMode.ElideLeft or not (found := _BLOCK.match(text)):
        return shown
    rest, advance = text[found.end() :], metrics.horizontalAdvance
    room = width - min(advance(rest) + 1, _END_DIGITS * advance("0"))
    if room < _BLOCK_DIGITS * advance("0"):
        return shown
    block = metrics.elidedText(found[0], cut, room)
    return block + metrics.elidedText(rest, cut, width - advance(block))


def scale_width(metrics: QFontMetrics, ends: tuple[str, str]) -> int:
    return _BAR_WIDTH + sum(metrics.horizontalAdvance(end) + 6 for end in ends)


def draw_scale(
    painter: QPainter, area: QRectF, stops: tuple[str, ...], ends: tuple[str, str], theme: Theme
) -> float:
    """A colour bar between its two limits, at the right of `area`. Returns its left edge."""
    low, high = (painter.fontMetrics().horizontalAdvance(end) + 6 for end in ends)
    width = max(min(_BAR_WIDTH, area.width() - low - high), _NARROWEST_BAR)
    bar = QRectF(area.right() - high - width, area.center().y() - 4, width, 8)
    gradient = QLinearGradient(bar.topLeft(), bar.topRight())
    for at, stop in enumerate(stops):
        gradient.setColorAt(at / (len(stops) - 1), QColor(stop))
    painter.fillRect(bar, gradient)
    painter.setPen(theme.colour("border"))
    painter.drawRect(bar)
    painter.setPen(theme.colour("muted"))
    painter.drawText(QRectF(bar.left() - low, area.top(), low, area.height()), LEFT, ends[0])
    painter.drawText(QRectF(bar.right(), area.top(), high, area.height()), RIGHT, ends[1])
    return bar.left() - low


def draw_key(
    painter: QPainter, area: QRectF, colour: QColor, sign: str, meaning: str, theme: Theme
) -> float:
    """A swatch with its meaning, at the right of `area` if there is room. Returns its left edge."""
    width = painter.fontMetrics().horizontalAdvance(meaning) + 30
    if width > area.width():
        return area.right()
    swatch = QRectF(area.right() - width, area.center().y() - 6, 12, 12)
    painter.fillRect(swatch, colour)
    painter.setPen(ink_on(colour.red(), colour.green(), colour.blue()))
    painter.drawText(swatch.adjusted(-2, -2, 2, 2), CENTRE, sign)
    painter.setPen(theme.colour("muted"))
    painter.drawText(QRectF(swatch.right() + 4, area.top(), width, area.height()), LEFT, meaning)
    return swatch.left()
