"""Any plot, or the whole window, as a picture in a file."""

import re
from pathlib import Path

from PySide6.QtCore import QBuffer, QPoint, QRect
from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QWidget

from tensorloupe.storage.output import SVG, pictures_like, written_whole
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot

_PICTURE_SCALE = 2


def is_plot(widget: QWidget) -> bool:
    return bool(widget.property("plot"))


def save_picture(
    widget: QWidget, path: Path, sources: tuple[Snapshot, ...], scale: float = _PICTURE_SCALE
) -> None:
    """As SVG if the path ends so, and otherwise as PNG. Raises `Error`."""
    kind = pictures_like(path)
    picture = _svg(widget) if kind is SVG else _png(widget, scale)
    # Qt cannot name every path, and does not say why a write failed.
    with written_whole(path, sources, kind) as temporary:
        temporary.write_bytes(picture)


def _svg(widget: QWidget) -> bytes:
    buffer = QBuffer()
    drawing = QSvgGenerator(QSvgGenerator.SvgVersion.Svg11)  # The default cannot clip.
    drawing.setOutputDevice(buffer)
    drawing.setSize(widget.size())
    drawing.setViewBox(QRect(QPoint(), widget.size()))
    drawing.setResolution(widget.logicalDpiX())
    drawing.setTitle(widget.accessibleName())
    with QPainter(drawing) as painter:
        widget.render(painter, QPoint())
    # Qt's names for fonts mean nothing to a browser, which would fall back on a serif.
    return re.sub(rb'(<[^>]*font-family="[^"]*)', rb"\1, sans-serif", buffer.data().data())


def _png(widget: QWidget, scale: float) -> bytes:
    image, buffer = QImage(widget.size() * scale, QImage.Format.Format_RGB32), QBuffer()
    image.setDevicePixelRatio(scale)
    widget.render(image)
    if not image.save(buffer, "PNG"):  # type: ignore[call-overload]
        raise Error("The picture could not be drawn.")
    return bytes(buffer.data().data())
