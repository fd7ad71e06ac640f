"""What the views of a whole model have in common."""

from collections.abc import Iterable

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QWidget

from tensorloupe.tensor.text import printable
from tensorloupe_app.gui.kit.range_field import RangeField
from tensorloupe_app.gui.kit.widgets import Covered, row, tooltip
from tensorloupe_app.gui.session.session import Session

_LONGEST_CHOICE = 26


class ModelView(Covered):
    """It works only while it is shown."""

    told = Signal(str)
    """With a line about what is under the pointer."""

    def __init__(self, session: Session, title: str, plot: QWidget, *controls: QWidget) -> None:
        super().__init__(plot)
        self.session, self.title = session, title
        self.measure, self.range = choice("The figure to show"), RangeField()
        self.controls = row(*controls, self.measure, self.range, margins=(0, 0, 0, 0), spacing=6)
        self.setFocusProxy(plot)
        self.measure.currentIndexChanged.connect(self.range.forget)
        self.measure.currentIndexChanged.connect(self.refresh)
        self.range.chosen.connect(self.refresh)

    @property
    def applies(self) -> bool:
        return True

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()

    def refresh(self) -> None:
        """Draw it anew, if it is shown."""


def choice(name: str) -> QComboBox:
    box = QComboBox()
    box.setAccessibleName(name)
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
    box.setMinimumWidth(box.fontMetrics().horizontalAdvance("0") * 8)
    box.setMaximumWidth(box.fontMetrics().horizontalAdvance("0") * _LONGEST_CHOICE)
    box.currentTextChanged.connect(lambda text: box.setToolTip(tooltip(f"{name}: {text}")))
    return box


def offer(box: QComboBox, texts: Iterable[str]) -> None:
    """What was chosen stays so, if it is among them. A choice of one is not shown."""
    wanted = list(map(printable, texts))
    if wanted != [box.itemText(at) for at in range(box.count())]:
        with QSignalBlocker(box):
            chosen = box.currentText()
            box.clear()
            box.addItems(wanted)
            box.setCurrentIndex(max(box.findText(chosen), 0))
            box.view().setMinimumWidth(box.view().sizeHintForColumn(0) + 24)
    box.setVisible(len(wanted) > 1)
