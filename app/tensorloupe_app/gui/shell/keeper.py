"""The window's kept steps, and the line that offers the latest."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe_app.gui.kit.widgets import Line, button, column, row
from tensorloupe_app.gui.requests.kept_steps import Keep, Kept, Shelf
from tensorloupe_app.gui.requests.worker import Channel, Worker


class Keeper(QWidget):
    told = Signal(str)
    changed = Signal()
    wanted = Signal(object)
    """With one or two sources to open."""
    save_asked = Signal(object)

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self.kept: list[Kept] = []
        self.shelf = Shelf()
        self.line = Line()
        self.offers = (
            button("Compare with now", lambda: self.compare(self.kept[-1])),
            button("Open", lambda: self.open(self.kept[-1])),
            button("Save…", lambda: self.save_asked.emit(self.kept[-1])),
        )
        bar = row(self.line, *self.offers, button("Dismiss", self.hide), margins=(10, 4, 8, 4))
        bar.setObjectName("footer")
        column(self, bar)
        self.hide()
        self._channel = Channel(worker, self)
        self._channel.answered.connect(self._take)
        self._channel.failed.connect(self._fail)
        self._channel.cancelled.connect(self._note_cancel)

    def keep(self, source: Source) -> None:
        if self._channel.busy:
            self.told.emit("A step is being kept already.")
        else:
            self._channel.send(Keep(source, self.shelf))

    def open(self, kept: Kept) -> None:
        self.wanted.emit([kept.path])

    def compare(self, kept: Kept) -> None:
        self.hide()
        self.wanted.emit([kept.path, kept.source])

    def _take(self, kept: Kept) -> None:
        self.kept.append(kept)
        self._say(f"{kept.title} is kept until the window closes. The Live menu has it too.", "")
        self.changed.emit()

    def _fail(self, error: Error) -> None:
        self._say(str(error), "error")

    def _note_cancel(self) -> None:
        self.told.emit("No step was kept, and the process goes on.")

    def _say(self, message: str, style: str) -> None:
        self.line.set(message, style)
        for offer in self.offers:
            offer.setVisible(not style)
        self.show()
