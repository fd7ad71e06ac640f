"""The dialog that walks another machine's folders."""

from PySide6.QtCore import QModelIndex, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QFrame, QVBoxLayout, QWidget

from tensorloupe.storage.urls import is_url
from tensorloupe.system.errors import Error
from tensorloupe_app.gui.kit.widgets import Covered, Field, button, column, label, row
from tensorloupe_app.gui.requests.far import Listed, ListFolder
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.sheets.cells import Cell, Heading
from tensorloupe_app.gui.tables.table import Table

_Button = QDialogButtonBox.StandardButton
_HINT = "Double-click a folder to enter it. Select two or more to compare them."


class FarDialog(QDialog):
    def __init__(self, parent: QWidget, worker: Worker, start: str) -> None:
        super().__init__(parent)
        self.setWindowTitle("Open over ssh")
        self.listed: Listed | None = None
        self._picked: list[int] = []
        self.address, self.table = Field("Address", "ssh://[user@]host/path"), Table("Its files")
        self.table.horizontalHeader().hide()
        self.table.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.up, self.cover, frame = button("Up", self._go_up), Covered(self.table), QFrame()
        frame.setObjectName("shelf")
        column(frame, self.cover).setContentsMargins(1, 1, 1, 1)
        self.buttons = QDialogButtonBox(_Button.Open | _Button.Cancel)
        self.go = self.buttons.button(_Button.Open)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(16, 16, 16, 12)
        layout.setSpacing(10)
        layout.addWidget(row(self.address, self.up, margins=(0, 0, 0, 0), grow=0))
        layout.addWidget(frame, 1)
        layout.addWidget(row(label(_HINT, "muted"), None, self.buttons, margins=(0, 0, 0, 0)))
        self.resize(760, 480)

        self._lister = Channel(worker, self)
        self._lister.answered.connect(self._take)
        self._lister.failed.connect(self._fail)
        self.address.returnPressed.connect(self._go_to_address)
        self.table.activated.connect(self._enter)
        self.table.selectionModel().selectionChanged.connect(self._note_selection)
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)
        self.finished.connect(self._lister.drop)
        self._show(None, "Type a host as you would for ssh, and press Enter.")
        if start:
            self.go_to(start)

    @property
    def chosen(self) -> list[str]:
        """In the order of their selection. With none, the folder itself."""
        return list(map(self._url, self._picked)) or ([self.listed.url] if self.listed else [])

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Enter has gone to the address or into a folder, and must not press Open as well."""
        if event.key() == Qt.Key.Key_Backspace:
            self.up.click()
        elif event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            super().keyPressEvent(event)

    def go_to(self, url: str) -> None:
        self.address.setText(url)
        self._show(None, "Connecting…" if self.listed is None else "Listing…")
        self._lister.send(ListFolder(url))

    def _url(self, at: int) -> str:
        assert self.listed
        url, folders, files = self.listed
        return f"{url.rstrip('/')}/{folders[at] if at < len(folders) else files[at - len(folders)]}"

    def _go_to_address(self) -> None:
        """As scp does, it takes `host:path` too."""
        typed = self.address.text().strip()
        if typed and not is_url(typed):
            host, colon, path = typed.partition(":")
            home = "" if path.startswith(("/", "~")) else "~/"
            typed = f"ssh://{host}/{home}{path.lstrip('/')}" if colon else f"ssh://{host}"
        if typed:
            self.go_to(typed)

    def _go_up(self) -> None:
        host, _, path = self.address.text().removeprefix("ssh://").partition("/")
        self.go_to(f"ssh://{host}/{path.rstrip('/').rpartition('/')[0]}")

    def _enter(self, index: QModelIndex) -> None:
        if self.listed and index.row() < len(self.listed.folders):
            self.go_to(self._url(index.row()))
        else:
            self.accept()

    def _take(self, listed: Listed) -> None:
        rows = [[Cell(f"{name}/", None, "accent")] for name in listed.folders]
        rows += ([Cell(name)] for name in listed.files)
        self.address.setText(listed.url)
        self.table.show_rows([Heading("name", 0)], rows)
        self._show(listed, "" if rows else "This folder is empty.")
        self.table.setFocus()

    def _fail(self, error: Error) -> None:
        self.cover.say(str(error), error=True)
        self.up.setEnabled(self.address.text().count("/") > 2)
        self.address.setFocus()

    def _show(self, listed: Listed | None, message: str) -> None:
        self.listed, self._picked = listed, []
        self.cover.say(message)
        self.up.setEnabled(listed is not None and not listed.url.endswith("/"))
        self._name_button()

    def _note_selection(self) -> None:
        rows = [index.row() for index in self.table.selectionModel().selectedRows()]
        self._picked = list(dict.fromkeys([*(at for at in self._picked if at in rows), *rows]))
        self._name_button()

    def _name_button(self) -> None:
        self.go.setText(("Open this folder", "Open", "Compare")[min(len(self._picked), 2)])
        self.go.setEnabled(self.listed is not None)
