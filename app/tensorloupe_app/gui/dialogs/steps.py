"""The dialog in which two steps of a run are chosen."""

from collections.abc import Sequence

from PySide6.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QFormLayout, QWidget

from tensorloupe.history.figures import Step
from tensorloupe.tensor.text import printable
from tensorloupe_app.gui.sheets.timeline import step_title


class StepsDialog(QDialog):
    def __init__(self, parent: QWidget, steps: Sequence[Step], a: int, b: int) -> None:
        super().__init__(parent)
        self.setWindowTitle("Compare two steps")
        form = QFormLayout(self)
        form.setContentsMargins(16, 16, 16, 12)
        form.setSpacing(10)
        self.sides = QComboBox(), QComboBox()
        for side, box, at in zip("AB", self.sides, (a, b), strict=True):
            box.setAccessibleName(f"The step that is {side}")
            box.addItems([printable(step_title(step)) for step in steps])
            box.setCurrentIndex(at)
            form.addRow(f"&{side}", box)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        buttons.addButton("Compare", QDialogButtonBox.ButtonRole.AcceptRole)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        form.addRow(buttons)
