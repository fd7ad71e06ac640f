"""One box that finds any action or tensor."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QKeyEvent
from PySide6.QtWidgets import QDialog, QWidget

from tensorloupe_app.gui.kit.widgets import Covered, Field, column, row
from tensorloupe_app.gui.sheets.cells import Cell, Heading
from tensorloupe_app.gui.tables.table import Table

_MOST = 60
_HEADINGS = Heading("name", 0), Heading("kind", 14, True)


class Found(NamedTuple):
    name: str
    kind: str
    run: Callable[[], object]


class Finder(QDialog):
    def __init__(
        self,
        parent: QWidget,
        actions: Sequence[QAction],
        names: Sequence[str],
        choose: Callable[[int], object],
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Find a tensor or an action")
        self.resize(640, 400)
        self._actions = [each for each in actions if each.isEnabled() and not each.menu()]
        self._names, self._choose = names, choose
        self.found: list[Found] = []
        self.field, self.table = Field("What to find", "Words of its name…"), Table("Matches")
        self.table.horizontalHeader().hide()
        self.table.setSelectionMode(Table.SelectionMode.SingleSelection)
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._cover = Covered(self.table)
        column(self, row(self.field, margins=(8, 8, 8, 8)), self._cover).setStretch(1, 1)
        self.field.textChanged.connect(self._list)
        self.field.returnPressed.connect(self.accept)
        self.table.clicked.connect(self.accept)
        self._list()

    @property
    def chosen(self) -> Found | None:
        return self.found[max(self.table.currentIndex().row(), 0)] if self.found else None

    def _matches(self, words: Sequence[str]) -> Iterator[Found]:
        is_one_letter = len("".join(words)) == 1  # Q is for queries, and not for Quit.
        for action in () if is_one_letter else self._actions:
            if all(word in action.text().replace("&", "").casefold() for word in words):
                keys = action.shortcut().toString()
                yield Found(action.text().replace("&", ""), keys or "action", action.trigger)
        rows: Sequence[int] = range(len(self._names)) if words else ()
        for word in sorted(words, key=len, reverse=True):
            rows = [at for at in rows if word in self._names[at].casefold()]
        yield from (Found(self._names[at], "tensor", partial(self._choose, at)) for at in rows)

    def _list(self) -> None:
        self.found = list(islice(self._matches(self.field.text().casefold().split()), _MOST))
        rows = [(Cell(each.name), Cell(each.kind, tone="muted")) for each in self.found]
        self.table.show_rows(_HEADINGS, rows)
        self.table.selectRow(0)
        self._cover.say("" if rows else "Nothing has all of these words.")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        step = {Qt.Key.Key_Down.value: 1, Qt.Key.Key_Up.value: -1}.get(event.key())
        if step and self.found:
            self.table.selectRow((self.table.currentIndex().row() + step) % len(self.found))
        else:
            super().keyPressEvent(event)
