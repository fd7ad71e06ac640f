"""Saving any plot as a picture, and copying or saving any table."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from PySide6.QtCore import QBuffer, QObject, QPoint, QRect, Signal
from PySide6.QtGui import QGuiApplication, QImage, QPainter
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QWidget

from tensorloupe.storage.output import SVG, pictures_like, written_whole
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.requests.values import Copy, SaveCsv
from tensorloupe_app.gui.worker import Channel, Worker

_MOST_COPIED = 2_000_000
_PICTURE_SCALE = 2


@runtime_checkable
class Tabular(Protocol):
    """A table, or a plot of one. The texts are read on the worker."""

    def accessibleName(self) -> str: ...
    def all_texts(self) -> Iterable[Sequence[str]]: ...
    def selected_texts(self) -> Iterable[Sequence[str]]: ...
    def selected_count(self) -> int: ...


def is_plot(widget: QWidget) -> bool:
    return bool(widget.property("plot"))


def is_table(widget: QWidget) -> bool:
    return isinstance(widget, Tabular)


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


class TableExporter(QObject):
    """Turns tables into text, and writes files, on the worker."""

    told = Signal(str)
    failed = Signal(str)

    def __init__(self, worker: Worker, parent: QObject) -> None:
        super().__init__(parent)
        self._worker = worker
        self._copier = Channel(worker, self)
        self._copier.answered.connect(self._to_clipboard)
        self._copier.failed.connect(self._fail)

    def copy(self, table: Tabular) -> None:
        if (count := table.selected_count()) > _MOST_COPIED:
            self.told.emit(f"{count:,} cells are too many for the clipboard. Save them as CSV.")
        elif count:
            self._copier.send(Copy(table.selected_texts()))
        else:
            self.told.emit("Nothing is selected. Ctrl+A selects a whole table.")

    def save(self, table: Tabular, path: Path, sources: tuple[Snapshot, ...]) -> None:
        self.write(SaveCsv(table.all_texts(), path, sources))

    def write(self, request: Request) -> None:
        """Run a request that answers with the path that it wrote."""
        channel = Channel(self._worker, self)  # Its own, so that a second save cancels nothing.
        channel.answered.connect(self._saved)
        channel.failed.connect(self._fail)
        channel.send(request)

    def _to_clipboard(self, copied: str) -> None:
        QGuiApplication.clipboard().setText(copied)
        self.told.emit(f"Copied {text.counted(copied.count(chr(10)) + 1, 'row')}.")

    def _saved(self, path: Path) -> None:
        self.told.emit(f"Saved {path}.")

    def _fail(self, error: Error) -> None:
        self.failed.emit(str(error))
