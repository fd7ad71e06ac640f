"""The dialog that asks for a URL."""

from PySide6.QtWidgets import QDialog, QDialogButtonBox, QVBoxLayout, QWidget

from tensorloupe.storage.source import Source
from tensorloupe_app.gui.kit.widgets import Field, label

_Button = QDialogButtonBox.StandardButton
_HINT = "Only headers are fetched at first, and then the tensors that you choose."
_EXAMPLES = (
    "hf://owner/model, or a link copied from the Hub\n"
    "https://host/model.safetensors\n"
    "ssh://host/scratch/run/step_5000\n"
    "s3://bucket/run/checkpoint-500"
)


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
        self.buttons.button(_Button.Open).setEnabled(Source.of(self.url).is_url)
