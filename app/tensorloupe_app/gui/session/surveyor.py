"""Keeps a page's `Survey` up with its sheet."""

from PySide6.QtCore import QObject, Signal

from tensorloupe_app.gui.requests.model_views import Study
from tensorloupe_app.gui.requests.worker import Channel
from tensorloupe_app.gui.session.selection import Selection
from tensorloupe_app.gui.sheets.survey import Survey


class Surveyor(QObject):
    changed = Signal()

    def __init__(self, selection: Selection, *, is_wanted: bool) -> None:
        """A survey holds on to the sheet's values, so it is not wanted where those change."""
        super().__init__(selection)
        self._selection = selection
        self.survey: Survey | None = None
        self._heads = 0
        self._channel = Channel(selection.worker, self)
        self._channel.answered.connect(self._take)
        if is_wanted:
            selection.sheet_changed.connect(self._start_over)

    def count_heads(self, heads: int) -> None:
        self._heads = heads
        self._ask()

    def _start_over(self) -> None:
        self._take(None)
        self._ask()

    def _ask(self) -> None:
        if sheet := self._selection.sheet:
            self._channel.send(Study(sheet, self._heads))

    def _take(self, survey: Survey | None) -> None:
        self.survey = survey
        self.changed.emit()
