"""Choosing steps: the slider under the map and the heat map, and the dialog for two of them."""

from collections.abc import Sequence

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QFormLayout, QSlider, QWidget

from tensorloupe.history.figures import Step
from tensorloupe.tensor.text import printable
from tensorloupe_app.gui.history.stepping import SteppedSession
from tensorloupe_app.gui.history.timeline import step_title
from tensorloupe_app.gui.widgets import Line, column, row, tooltip

_TITLE_DIGITS = 30


class StepBar(QWidget):
    def __init__(self, session: SteppedSession, *buttons: QWidget) -> None:
        super().__init__()
        self._session = session
        self.title = Line()
        # Of one width, so that the slider stays put under the pointer.
        self.title.setFixedWidth(self.fontMetrics().horizontalAdvance("0") * _TITLE_DIGITS)
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setAccessibleName("Step")
        bar = row(self.title, self.slider, *buttons, grow=1)
        bar.setObjectName("footer")
        column(self, bar)
        self.slider.valueChanged.connect(session.go_to_step)
        self.slider.sliderReleased.connect(self._show)
        session.step_changed.connect(self._show)

    def _show(self) -> None:
        timeline, at = self._session.timeline, self._session.column
        if timeline is None:
            return
        if not self.slider.isSliderDown():  # New steps would move it under the pointer.
            with QSignalBlocker(self.slider):
                self.slider.setMaximum(len(timeline.steps) - 1)
                self.slider.setPageStep(max(len(timeline.steps) // 10, 1))
                self.slider.setValue(at)
        step = timeline.steps[at]
        if step.problem:
            state = "is gone" if step.source is None else "is not whole"
            self.title.set(f"× step {step.number:,} {state}", "error")
            self.title.setToolTip(tooltip(step.problem))
        else:
            self.title.set(step_title(step), "")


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
