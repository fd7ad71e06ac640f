"""The box that chooses a figure."""

from collections.abc import Sequence

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QComboBox

from tensorloupe.report.view.scales import Measure


def chosen_of(box: QComboBox, measures: Sequence[Measure], usual: Measure) -> Measure:
    """The box is made to offer these. It keeps the user's choice where that is among them."""
    titles = [measure.title for measure in measures]
    if titles != [box.itemText(at) for at in range(box.count())]:
        is_usual = box.currentText() == (box.property("usual") or "")
        wanted = box.currentText() if box.currentText() in titles and not is_usual else usual.title
        with QSignalBlocker(box):
            box.clear()
            box.addItems(titles)
            box.setCurrentIndex(titles.index(wanted))
        box.setProperty("usual", usual.title)
    return measures[box.currentIndex()]
