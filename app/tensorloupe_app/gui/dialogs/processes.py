"""The dialog that lists the processes found."""

import time

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QFrame, QStackedWidget, QWidget

from tensorloupe.live.wire.registry import Process, State
from tensorloupe_app.gui.kit.durations import duration
from tensorloupe_app.gui.kit.widgets import Line, column, label, row
from tensorloupe_app.gui.requests.discovery import FindProcesses
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.sheets.cells import Cell, Heading
from tensorloupe_app.gui.tables.table import Table

_LOOK_MS = 1000
_HEADINGS = (
    Heading("name", 16),
    Heading("state", 15),
    Heading("rank", 4, True),
    Heading("pid", 8, True),
    Heading("host", 12),
    Heading("running for", 10, True),
    Heading("command", 0),
)
_STATES: dict[State, Cell] = {
    "running": Cell("● running", tone="added"),
    "silent": Cell("▲ not answering", tone="warning"),
    "elsewhere": Cell("○ on another host", tone="muted"),
}
_HOW = (
    ("No process is being watched on this machine", "title"),
    ("Add this to a training script. It is listed here as soon as it runs.", "muted"),
    ('import tensorloupe\ntensorloupe.watch(model, optimizer, name="run")', "code"),
    ("To try it without a script, run: tensorloupe demo --live", "muted"),
)


class AttachDialog(QDialog):
    """It goes on looking while it is open. With `most` 2, two processes can be compared."""

    def __init__(self, parent: QWidget, worker: Worker, title: str, most: int) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.resize(860, 320)
        self._most = most
        self.found: list[Process] | None = None
        self.table = Table("Processes")
        self.table.stretch_limits = 6, 1000
        if most == 1:
            self.table.setSelectionMode(Table.SelectionMode.SingleSelection)
        self.how = _how()
        self._stack = QStackedWidget()
        self._stack.addWidget(self.table)
        self._stack.addWidget(self.how)
        self.hint = Line("muted")
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.go = buttons.addButton("Attach", QDialogButtonBox.ButtonRole.AcceptRole)
        footer = row(self.hint, buttons, margins=(12, 8, 12, 8))
        footer.setObjectName("footer")
        column(self, self._stack, footer).setStretch(0, 1)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.table.doubleClicked.connect(self.go.click)
        self.table.selectionModel().selectionChanged.connect(self._show_choice)
        self._finder = Channel(worker, self)
        self._finder.answered.connect(self._list)
        self._timer = QTimer(self, interval=_LOOK_MS)
        self._timer.timeout.connect(self._look)
        self._timer.start()
        self.finished.connect(self._stop)
        self._show_choice()
        self._look()

    @property
    def chosen(self) -> list[Process]:
        rows = sorted(index.row() for index in self.table.selectionModel().selectedRows())
        return [self.found[at] for at in rows if self.found]

    def _look(self) -> None:
        if not self._finder.busy:
            self._finder.send(FindProcesses())

    def _stop(self) -> None:
        self._timer.stop()
        self._finder.drop()

    def _list(self, found: list[Process]) -> None:
        files = [process.token_file for process in found]
        chosen = [files.index(p.token_file) for p in self.chosen if p.token_file in files]
        is_same = files == [process.token_file for process in self.found or ()]
        self.found = found
        self._stack.setCurrentWidget(self.table if found else self.how)
        show = self.table.renew_rows if is_same else self.table.show_rows
        show(_HEADINGS, list(map(_cells, found)))
        if found and not is_same:
            self.table.selectRow(chosen[0] if chosen else 0)
            self.table.setFocus()
        self._show_choice()

    def _show_choice(self) -> None:
        count, may_pair = len(self.chosen), self._most > 1 and len(self.found or ()) > 1
        self.go.setEnabled(0 < count <= self._most)
        self.go.setText("Compare" if count > 1 or self._most == 1 else "Attach")
        self.hint.set("Choose two, with Ctrl or Shift, to compare them." * may_pair)


def _cells(process: Process) -> tuple[Cell, ...]:
    return (
        Cell(process.name),
        _STATES[process.state],
        Cell("" if process.rank is None else str(process.rank)),
        Cell(str(process.pid), tone="muted"),
        Cell(process.host, tone="muted"),
        Cell(duration(max(time.time() - process.started, 0)), tone="muted"),
        Cell(process.command, tone="muted"),
    )


def _how() -> QWidget:
    frame = QFrame()
    frame.setObjectName("surface")
    lines = [label(*line) for line in _HOW]
    for line in lines:
        line.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        if line.objectName() == "code":
            line.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
    column(frame, None, *(row(None, line, None, margins=(0, 6, 0, 6)) for line in lines), None)
    return frame
