"""What all panels of a page share: the chosen tensor, value and layer, and the filter."""

import time

import numpy as np
from PySide6.QtCore import QObject, QTimer, Signal

from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.names import split_name
from tensorloupe.tensor.outline import Node
from tensorloupe.tensor.regions import Index
from tensorloupe_app.gui.requests import sheets
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.sheets.sheet import Sheet

# Choices that follow one another as fast as a held key repeats are not worth computing.
_SETTLE_MS = 110


class Selection(QObject):
    sheet_changed = Signal()
    shown_changed = Signal()
    selection_changed = Signal()
    selection_settled = Signal()
    """The selection has stood long enough to be worth reading."""
    target_changed = Signal()
    sliced = Signal()

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self.worker = worker
        self.sheet: Sheet | None = None
        self.row: int | None = None
        self.scope: Node | None = None
        """The layer to which the table is narrowed."""
        self.target: Index | None = None
        """The value of the chosen tensor that the user asked to go to."""
        self.key = ""
        """The slice of the chosen tensor that is shown, such as a head's."""
        self.is_key_given = False
        """Whether it came with the choice. If not, a tensor may take over its like's."""
        self.shown: Array | None = None
        """The rows that pass the filter, or None if there is no filter."""
        self.filtering = False
        """Whether `shown` has yet to catch up with the filter."""
        self.words = ""
        self.hide_identical = False
        self._last_choice = 0.0
        self._filterer = Channel(worker, self)
        self._filterer.answered.connect(self._take_shown)
        self._settle_timer = QTimer(self, singleShot=True)
        self._settle_timer.timeout.connect(self._settle)

    @property
    def stored_name(self) -> str | None:
        """Of the chosen tensor, in its source."""
        return self.sheet.stored_name(self.row) if self.sheet and self.row is not None else None

    def choose(self, row: int | None, target: Index | None = None, key: str | None = None) -> None:
        """Choose a tensor, and maybe a value or a slice; with None, the whole model."""
        if row != self.row or key not in (None, self.key):
            self.row, self.target = row, None
            self.key, self.is_key_given = key or "", key is not None
            if row is not None and self.scope and not self.scope.start <= row < self.scope.stop:
                self.scope = None
                self.shown_changed.emit()
            hurried = time.monotonic() - self._last_choice < _SETTLE_MS / 1000
            self._settle_timer.start(_SETTLE_MS if hurried else 0)
            self.selection_changed.emit()
            self._last_choice = time.monotonic()
        if target is not None:
            self.aim(target)

    def note_slice(self, key: str) -> None:
        if key != self.key:
            self.key = key
            self.sliced.emit()

    def aim(self, target: Index | None) -> None:
        """Go to a value of the chosen tensor."""
        self.target = target
        self.target_changed.emit()

    def choose_finding(self, finding: Finding) -> None:
        if self.sheet and finding.tensors and finding.tensors[0] in self.sheet.row_of:
            self.choose(self.sheet.row_of[finding.tensors[0]], finding.index)

    def choose_above(self, depth: int) -> None:
        """The layer that so many of the chosen name's first parts spell."""
        if self.sheet and (row := self.row) is not None:
            node = self.sheet.root
            while node is self.sheet.root or len(split_name(self.sheet.layer_name(node))) < depth:
                inner = next(each for each in node.children if each.start <= row < each.stop)
                if not inner.children:
                    break
                node = inner
            self.choose_layer(None if node is self.sheet.root else node)

    def choose_layer(self, node: Node | None) -> None:
        self.choose(None)
        if node is not self.scope:
            self.scope = node
            self.shown_changed.emit()

    def step(self, direction: int, order: Array | None = None) -> None:
        """To the next (1) or previous (−1) change or finding, round and round, in this order of
        the rows or else in the tree's."""
        if self.sheet is None:
            return
        rows = (np.arange(len(self.sheet.names)) if order is None else order)[::direction]
        if (here := np.flatnonzero(rows == self.row)).size:
            rows = np.roll(rows, -1 - here[0])
        if (stops := rows[(self.sheet.notable() & self.in_view())[rows]]).size:
            self.choose(int(stops[0]))

    def in_view(self) -> Array:
        """Which rows pass the filter and lie in the chosen layer."""
        shown = np.zeros(len(self.sheet.names) if self.sheet else 0, bool)
        part = slice(self.scope.start, self.scope.stop) if self.scope else slice(None)
        shown[part] = True if self.shown is None else self.shown[part]
        return shown

    def set_filter(self, words: str, hide_identical: bool) -> None:
        self.words, self.hide_identical = words, hide_identical
        if self.sheet and (words.strip() or hide_identical):
            allowed = self.sheet.notable() if hide_identical else None
            self.filtering = True
            self._filterer.send(sheets.Filter(self.sheet.searched, words, allowed))
        else:
            self._filterer.drop()
            self._take_shown(None)

    def refilter(self) -> None:
        """The rows, or what is known of them, have changed."""
        self.set_filter(self.words, self.hide_identical)

    def _take_shown(self, shown: Array | None) -> None:
        self.filtering = False
        if self.scope and shown is not None and not shown[self.scope.start : self.scope.stop].any():
            self.scope = None  # The tree no longer has that layer.
        if shown is not None or self.shown is not None:
            self.shown = shown
            self.shown_changed.emit()

    def _settle(self) -> None:
        self.selection_settled.emit()
