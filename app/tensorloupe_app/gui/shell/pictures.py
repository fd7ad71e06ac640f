"""Any plot, or the whole window, as a picture in a file."""

import re
from pathlib import Path

from PySide6.QtCore import QBuffer, QMarginsF, QPoint, QRect, QRectF, QSize, QSizeF, Qt
from PySide6.QtGui import QFont, QImage, QPageSize, QPaintDevice, QPainter, QPdfWriter
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QWidget

from tensorloupe.storage.output import PDF, SVG, pictures_like, written_whole
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.kit.theme import APPLICATION_NAME, theme_of

_PICTURE_SCALE = 2
_POINTS_TO_AN_INCH = 72


def is_plot(widget: QWidget) -> bool:
    return bool(widget.property("plot"))


def save_picture(
    widget: QWidget,
    path: Path,
    sources: tuple[Snapshot, ...],
    scale: float = _PICTURE_SCALE,
    titles: tuple[str, ...] = (),
) -> None:
    """In the format that its suffix names, under a line for each title. Raises `Error`."""
    kind, figure = pictures_like(path), _Figure(widget, titles)
    picture = figure.svg() if kind is SVG else figure.pdf() if kind is PDF else figure.png(scale)
    # Qt cannot name every path, and does not say why a write failed.
    with written_whole(path, sources, kind) as temporary:
        temporary.write_bytes(picture)


class _Figure:
    def __init__(self, widget: QWidget, titles: tuple[str, ...]) -> None:
        self._widget, self._titles = widget, titles
        self._line = widget.fontMetrics().height() + 2
        self._top = len(titles) * self._line + 10 * bool(titles)
        self._size = widget.size() + QSize(0, self._top)
        self._title = titles[0] if titles else widget.accessibleName()

    def _draw(self, device: QPaintDevice) -> None:
        widget, theme = self._widget, theme_of(self._widget)
        with QPainter(device) as painter:
            painter.fillRect(QRect(0, 0, widget.width(), self._top), theme.colour("base"))
            for at, title in enumerate(self._titles):
                font = QFont(widget.font())
                font.setBold(not at)
                painter.setFont(font)
                painter.setPen(theme.colour("muted" if at else "text"))
                box = QRectF(10, 6 + at * self._line, widget.width() - 20, self._line)
                paint.draw_text(painter, box, paint.LEFT, title, Qt.TextElideMode.ElideMiddle)
            painter.translate(0, self._top)
            widget.render(painter, QPoint())

    def svg(self) -> bytes:
        buffer = QBuffer()
        drawing = QSvgGenerator(QSvgGenerator.SvgVersion.Svg11)  # The default cannot clip.
        drawing.setOutputDevice(buffer)
        drawing.setSize(self._size)
        drawing.setViewBox(QRect(QPoint(), self._size))
        drawing.setResolution(self._widget.logicalDpiX())
        drawing.setTitle(self._widget.accessibleName())
        self._draw(drawing)
        # Qt's names for fonts mean nothing to a browser, which would fall back on a serif.
        return re.sub(rb'(<[^>]*font-family="[^"]*)', rb"\1, sans-serif", buffer.data().data())

    def pdf(self) -> bytes:
        buffer, dpi = QBuffer(), self._widget.logicalDpiX()
        buffer.open(QBuffer.OpenModeFlag.WriteOnly)
        document = QPdfWriter(buffer)
        document.setCreator(APPLICATION_NAME)
        document.setTitle(self._title)
        document.setResolution(dpi)
        points = QSizeF(self._size) * _POINTS_TO_AN_INCH / dpi
        exactly = QPageSize.SizeMatchPolicy.ExactMatch
        document.setPageSize(QPageSize(points, QPageSize.Unit.Point, "", exactly))
        document.setPageMargins(QMarginsF())
        self._draw(document)
        return bytes(buffer.data().data())

    def png(self, scale: float) -> bytes:
        image, buffer = QImage(self._size * scale, QImage.Format.Format_RGB32), QBuffer()
        image.setDevicePixelRatio(scale)
        self._draw(image)
        if not image.save(buffer, "PNG"):  # type: ignore[call-overload]
            raise Error("The picture could not be drawn.")
        return bytes(buffer.data().data())
