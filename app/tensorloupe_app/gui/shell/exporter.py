"""Copies or saves any table, and writes other files, on the worker."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QWidget

from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.requests.values import Copy, SaveCsv
from tensorloupe_app.gui.requests.worker import Channel, Worker

_MOST_COPIED = 2_000_000


@runtime_checkable
class Tabular(Protocol):
    """A table, or a plot of one. The texts are read on the worker."""

    def accessibleName(self) -> str: ...
    def all_texts(self) -> Iterable[Sequence[str]]: ...
    def selected_texts(self) -> Iterable[Sequence[str]]: ...
    def selected_count(self) -> int: ...


def is_table(widget: QWidget) -> bool:
    return isinstance(widget, Tabular)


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
