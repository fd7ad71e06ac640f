"""The dialog in which ssh asks for a password, a passphrase, or trust in a host's key."""

from PySide6.QtWidgets import QDialog, QDialogButtonBox, QLineEdit, QVBoxLayout, QWidget

from tensorloupe.tensor.text import printable
from tensorloupe_app.gui.kit.widgets import Field, label

_Button = QDialogButtonBox.StandardButton
_LONGEST = 1500


class QuestionDialog(QDialog):
    def __init__(self, parent: QWidget, words: str, kind: str) -> None:
        """`kind` is ssh's hint: `confirm`, `none` for a mere notice, or nothing."""
        super().__init__(parent)
        self.setWindowTitle("ssh asks")
        self._is_choice = kind == "confirm" or "(yes/no" in words
        is_secret = not self._is_choice and kind != "none"
        words = words.replace(" (yes/no/[fingerprint])", "").replace(" (yes/no)", "")
        lines = words[:_LONGEST].strip().splitlines()
        self.words = label("\n".join(map(printable, lines)), wrap=True)
        self.words.setMinimumWidth(72 * self.fontMetrics().horizontalAdvance("0"))
        self.field = Field("The answer", "")
        self.field.setEchoMode(QLineEdit.EchoMode.Password)
        note = label("It goes to ssh, and is not kept.", "muted")
        asked = _Button.Ok | _Button.Cancel if is_secret else _Button.Close
        self.buttons = QDialogButtonBox(_Button.Yes | _Button.No if self._is_choice else asked)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(16, 16, 16, 12)
        layout.setSpacing(10)
        for widget in (self.words, self.field, note, self.buttons):
            layout.addWidget(widget)
        self.field.setVisible(is_secret)
        note.setVisible(is_secret)
        if self._is_choice:  # A stray Enter trusts no key.
            self.buttons.button(_Button.No).setDefault(True)
            self.buttons.button(_Button.No).setFocus()
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)

    def take_answer(self) -> str:
        answer = "yes" if self._is_choice else self.field.text()
        self.field.setText("")
        return answer
