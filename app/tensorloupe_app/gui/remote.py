"""Remote sources in the window: asking for a URL, and asking before much is fetched."""

from typing import TYPE_CHECKING

from PySide6.QtWidgets import QDialog, QDialogButtonBox, QVBoxLayout, QWidget

from tensorloupe.storage.urls import is_url
from tensorloupe.tensor.text import byte_size
from tensorloupe_app.gui.session import Session
from tensorloupe_app.gui.widgets import Field, Line, button, column, label, row

if TYPE_CHECKING:
    from tensorloupe_app.gui.window import Window

_Button = QDialogButtonBox.StandardButton
_HINT = "Only headers are fetched at first, and then the tensors that you choose."
_EXAMPLES = (
    "hf://owner/model, or a link copied from the Hub\n"
    "https://host/model.safetensors\n"
    "s3://bucket/run/checkpoint-500"
)


def open_url(window: "Window") -> None:
    if url := _ask(window, "Open a URL"):
        window.open([url])


def compare_with_url(window: "Window") -> None:
    if url := _ask(window, "Compare with a URL"):
        window.compare_with(url)


def _ask(window: "Window", title: str) -> str:
    dialog = UrlDialog(window, title)
    url = dialog.url if dialog.exec() else ""
    dialog.deleteLater()
    return url


class UrlDialog(QDialog):
    def __init__(self, parent: QWidget, title: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.field = Field("URL", "hf://owner/model[@revision][/file]")
        self.field.setMinimumWidth(64 * self.fontMetrics().horizontalAdvance("0"))
        self.buttons = QDialogButtonBox(_Button.Open | _Button.Cancel)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(16, 16, 16, 12)
        layout.setSpacing(10)
        for widget in (label(_HINT), self.field, label(_EXAMPLES, "muted"), self.buttons):
            layout.addWidget(widget)
        self.field.textChanged.connect(self._enable)
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)
        self._enable()

    @property
    def url(self) -> str:
        return self.field.text().strip()

    def _enable(self) -> None:
        self.buttons.button(_Button.Open).setEnabled(is_url(self.url))


class FetchNotice(QWidget):
    """Offers what a page does by itself for local files, with the bytes that it takes."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._whole = 0
        self.line = Line("muted")
        self.tensor = button("", session.fetch_choice)
        self.everything = button("", session.scan)
        bar = row(self.line, self.tensor, self.everything, grow=0)
        bar.setObjectName("header")
        column(self, bar)
        self.hide()
        session.state_changed.connect(self._count)
        for signal in (session.state_changed, session.selection_changed, session.values_changed):
            signal.connect(self._show)

    def _count(self) -> None:
        self._whole = self._session.cost_of_scan() if self._session.state == "waiting" else 0

    def _show(self) -> None:
        session = self._session
        is_waiting, is_pair = session.state == "waiting", len(session.sources) == 2
        withheld = 0 if session.state == "stale" else session.withheld_of_choice
        self.line.set(
            "This is large, so only a sample and what you zoom in on are fetched."
            if withheld
            else "This is remote, so only the tensors that you choose are fetched."
        )
        self.tensor.setText(f"Fetch this {'pair' if is_pair else 'tensor'} ({byte_size(withheld)})")
        self.tensor.setVisible(bool(withheld))
        verb = "Compare" if is_pair else "Scan"
        self.everything.setText(f"{verb} everything ({byte_size(self._whole)})")
        self.everything.setVisible(is_waiting)
        self.setVisible(is_waiting or bool(withheld))
