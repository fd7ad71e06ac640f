"""What a page shows while no tensor is chosen."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from tensorloupe_app.gui.kit.widgets import Line
from tensorloupe_app.gui.panels.verdict import Verdict


class Overview(QWidget):
    """A subclass lays out its verdict, a map, and the line that reads the map."""

    figure_asked = Signal()
    run_asked = Signal()
    view_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.verdict, self.readout = Verdict(), Line("muted")
        self.wanted_view = ""
        """The title of the view that the user last chose, if there are several."""

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()

    def refresh(self) -> None:
        """Colour the map anew."""

    def zoom(self, factor: float | None) -> None:
        """By a factor; with None, back to the start."""
