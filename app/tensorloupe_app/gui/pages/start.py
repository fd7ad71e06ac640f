"""The start page: a box for any source, recent work, the models on this machine, running jobs."""

import re
import time
from collections.abc import Sequence
from datetime import date

from PySide6.QtCore import QModelIndex, Qt, QTimer, Signal
from PySide6.QtGui import QGuiApplication, QHideEvent, QIcon, QShowEvent
from PySide6.QtWidgets import QFrame, QLabel, QWidget

from tensorloupe.formats.discovery.places import LocalModel
from tensorloupe.live.wire.registry import Process
from tensorloupe.storage.source import Source
from tensorloupe.tensor.text import byte_size
from tensorloupe_app.gui.kit.durations import duration
from tensorloupe_app.gui.kit.widgets import Covered, Field, button, column, label, row
from tensorloupe_app.gui.requests.discovery import FindProcesses
from tensorloupe_app.gui.requests.start import FindModels
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.settings import Work
from tensorloupe_app.gui.sheets.cells import Cell, Heading
from tensorloupe_app.gui.tables.table import Table
from tensorloupe_app.gui.titles import short_names
from tensorloupe_resources import resource

_LOOK_MS = 2000
_WIDEST = 1320
_TICK, _COMPARE = 0, 4


class Shelf(QFrame):
    """A list with its title, or a sentence while it is empty."""

    def __init__(self, title: str, *footer: QWidget) -> None:
        super().__init__()
        self.setObjectName("shelf")
        self.table = Table(title)
        self.table.stretch_limits = 6, 1000
        self.table.horizontalHeader().hide()
        self.table.setSelectionMode(Table.SelectionMode.SingleSelection)
        self.table.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.table.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 10)
        self.table.viewport().setCursor(Qt.CursorShape.PointingHandCursor)
        self.cover = Covered(self.table)
        header = row(label(title, "title"), None, *footer, margins=(8, 3, 4, 3))
        header.setObjectName("header")
        header.setFixedHeight(self.fontMetrics().height() + 18)
        layout = column(self, header, self.cover)
        layout.setContentsMargins(1, 1, 1, 1)
        layout.setStretch(1, 1)

    def fill(self, headings: Sequence[Heading], rows: Sequence[Sequence[Cell]], empty: str) -> None:
        self.table.renew_rows(headings, rows)
        self.cover.say("" if rows else empty)


class Welcome(QFrame):
    chosen = Signal(object)
    """With the sources to open together."""
    host_chosen = Signal(str)
    """With the address of a machine, whose folders are to be shown."""

    def __init__(self, worker: Worker, *buttons: QWidget) -> None:
        super().__init__()
        self.setObjectName("surface")
        self.works: Sequence[Work] = ()
        self.models: Sequence[LocalModel] = ()
        self.processes: Sequence[Process] = ()
        self.ticked: list[LocalModel] = []
        self.address = Field(
            "A source to open", "A path, hf://owner/model, ssh://host/path, s3://… or https://…"
        )
        self.compare = button("Compare the ticked", self._compare_ticked)
        self.compare.setEnabled(False)
        self.recent, self.running = Shelf("Recent"), Shelf("Running now")
        self.local = Shelf("On this machine", self.compare)
        self._lay_out(buttons)

        self._lister, self._finder = Channel(worker, self), Channel(worker, self)
        self._lister.answered.connect(self._take_models)
        self._finder.answered.connect(self._take_processes)
        self._timer = QTimer(self, interval=_LOOK_MS)
        self._timer.timeout.connect(self._look)
        self.address.returnPressed.connect(self._open_address)
        for shelf in (self.recent, self.local, self.running):
            shelf.table.clicked.connect(self._choose)
            shelf.table.activated.connect(self._activate)

    def _lay_out(self, buttons: Sequence[QWidget]) -> None:
        icon, words, content = QLabel(), QWidget(), QWidget()
        icon.setPixmap(QIcon(str(resource("icon.svg"))).pixmap(56, 56))
        title = label(
            "Drop a checkpoint here to look inside it, or several to compare them", "headline"
        )
        kinds = (
            "A file, a model's folder, a run's folder or a recording. Nothing in it is ever run."
        )
        column(words, None, title, label(kinds, "muted"), None).setSpacing(3)
        shelves = row(self.recent, self.local, self.running, margins=(0, 0, 0, 0), spacing=14)
        for shelf, share in ((self.recent, 30), (self.local, 50), (self.running, 20)):
            shelves.layout().setStretchFactor(shelf, share)  # type: ignore[union-attr]
        heading = row(icon, words, margins=(0, 0, 0, 0), grow=1, spacing=14)
        layout = column(
            content, heading, row(self.address, *buttons, margins=(0, 0, 0, 0), grow=0), shelves
        )
        layout.setSpacing(16)
        layout.setStretch(2, 1)
        content.setMaximumWidth(_WIDEST)
        column(self, row(content, margins=(28, 26, 28, 26)))

    def showEvent(self, event: QShowEvent) -> None:
        """The lists are the worker's to make, and fill once the page has been painted."""
        self._lister.send(FindModels())
        self._look()
        self._timer.start()
        self.address.setFocus()

    def hideEvent(self, event: QHideEvent) -> None:
        self._timer.stop()
        self._lister.drop()

    def show_recent(self, works: Sequence[Work]) -> None:
        self.works = works
        sources = list(dict.fromkeys(source for work in works for source in work.sources))
        names = {each: short_names([Source.of(each)])[0] for each in sources}
        for name in set(names.values()):
            alike = [each for each in sources if names[each] == name]
            names |= zip(alike, short_names(list(map(Source.of, alike))), strict=True)
        rows = [
            (
                Cell(_joined([names[each] for each in w.sources]), "\n".join(w.sources), "accent"),
                Cell(_day(w.at), tone="muted"),
            )
            for w in works
        ]
        self.recent.fill((Heading("work", 0), Heading("when", 8, True)), rows, "Nothing yet.")

    def _look(self) -> None:
        if not self._finder.busy:
            self._finder.send(FindProcesses())

    def _take_processes(self, found: Sequence[Process]) -> None:
        self.processes = found
        ages = (duration(max(time.time() - each.started, 0)) for each in found)
        rows = [
            (Cell(p.name, p.command, "accent"), Cell(age, tone="muted"))
            for p, age in zip(found, ages, strict=True)
        ]
        empty = "A training appears here once its script calls tensorloupe.watch(model)."
        self.running.fill((Heading("name", 0), Heading("running for", 8, True)), rows, empty)

    def _take_models(self, found: Sequence[LocalModel]) -> None:
        self.models, self.ticked = found, [each for each in self.ticked if each in found]
        headings = [Heading("", 2), Heading("name", 0), Heading("size", 8, True)]
        headings += [Heading("kept by", 11), Heading("", 8)]
        rows = [
            (
                Cell("☑" if each in self.ticked else "☐", "Tick two or more, the base first"),
                Cell(each.name, str(each.path), "accent"),
                Cell(byte_size(each.nbytes), tone="muted"),
                Cell(each.keeper, tone="muted"),
                Cell("compare", "With the ticked one", "accent")
                if self._may_pair(each)
                else Cell(),
            )
            for each in found
        ]
        empty = "No model was found where Hugging Face, Ollama and the like keep theirs."
        self.local.fill(headings, rows, empty)
        self.compare.setEnabled(len(self.ticked) > 1)

    def _may_pair(self, model: LocalModel) -> bool:
        return len(self.ticked) == 1 and model not in self.ticked

    def _activate(self, index: QModelIndex) -> None:
        """By the keyboard. A double click has been taken as a click already."""
        if not QGuiApplication.mouseButtons():
            self._choose(index)

    def _choose(self, index: QModelIndex) -> None:
        if not self.isVisible():  # Some desktops also activate on a single click.
            return
        if self.sender() is self.recent.table:
            self.chosen.emit(self.works[index.row()].sources)
        elif self.sender() is self.running.table:
            self.chosen.emit([self.processes[index.row()].source])
        elif index.column() == _TICK:
            model = self.models[index.row()]
            others = [each for each in self.ticked if each != model]
            self.ticked = others if model in self.ticked else [*others, model]
            self._take_models(self.models)
        else:
            model = self.models[index.row()]
            is_pair = index.column() == _COMPARE and self._may_pair(model)
            self.chosen.emit([each.path for each in (*self.ticked * is_pair, model)])

    def _compare_ticked(self) -> None:
        self.chosen.emit([each.path for each in self.ticked])

    def _open_address(self) -> None:
        if typed := self.address.text().strip().strip("\"'"):
            self.address.clear()
            if re.fullmatch("ssh://[^/]+(/~?/?)?", typed):
                self.host_chosen.emit(typed)
            else:
                self.chosen.emit([typed])


def _joined(names: Sequence[str]) -> str:
    return (", " if len(names) > 2 else " ⇄ ").join(names)


def _day(seconds: float) -> str:
    if not seconds:
        return ""
    day = date.fromtimestamp(seconds)
    age = (date.today() - day).days
    return {0: "today", 1: "yesterday"}.get(age) or day.strftime("%A" if 0 < age < 7 else "%d %b")
