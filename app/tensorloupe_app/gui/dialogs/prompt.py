"""The dialog that asks on what two models are to run."""

from PySide6.QtWidgets import (
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QPlainTextEdit,
    QVBoxLayout,
    QWidget,
)

from tensorloupe_app.gui.kit.widgets import label

_HINT = (
    "Both models run once on this text, on the CPU and with no chat template. Code that comes with "
    "a model is never run. The traces last until the window closes."
)
_PROMPT = "The capital of France is Paris. The capital of Japan is Tokyo, and that of Italy is"


class PromptDialog(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Run both on a prompt")
        self.field = QPlainTextEdit(_PROMPT)
        self.field.setAccessibleName("Prompt")
        self.field.setTabChangesFocus(True)
        self.field.setMinimumWidth(64 * self.fontMetrics().horizontalAdvance("0"))
        self.field.selectAll()
        self.shares_tokens = QCheckBox("Give B the tokens of A, and leave B's tokenizer out of it")
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.go = buttons.addButton("Run", QDialogButtonBox.ButtonRole.AcceptRole)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(16, 16, 16, 12)
        layout.setSpacing(10)
        for widget in (label(_HINT, wrap=True), self.field, self.shares_tokens, buttons):
            layout.addWidget(widget)
        self.field.textChanged.connect(self._enable)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)

    @property
    def prompt(self) -> str:
        return self.field.toPlainText()

    def _enable(self) -> None:
        self.go.setEnabled(bool(self.prompt))
