"""The slider that chooses a step, under the map and the heat map."""

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QSlider, QWidget

from tensorloupe_app.gui.kit.widgets import Line, column, row, tooltip
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.timeline import step_title

_TITLE_DIGITS = 30


class StepBar(QWidget):
    def __init__(self, session: Session, *buttons: QWidget) -> None:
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
        self.slider.valueChanged.connect(session.cursor.go_to_step)
        self.slider.sliderReleased.connect(self._show)
        session.cursor.step_changed.connect(self._show)

    def _show(self) -> None:
        timeline, at = self._session.cursor.timeline, self._session.cursor.column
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
