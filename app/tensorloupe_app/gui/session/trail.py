"""Where the user has been on a page, to go back and forward."""

from PySide6.QtCore import QObject

from tensorloupe_app.gui.session.selection import Selection

_LONGEST = 200


class Trail(QObject):
    def __init__(self, selection: Selection) -> None:
        super().__init__(selection)
        self._selection = selection
        self._places: list[tuple[str | None, str]] = [(None, "")]
        """Each tensor's name, with its slice."""
        self._at = 0
        selection.selection_changed.connect(self._note)
        selection.sliced.connect(self._note_slice)

    def can_go(self, direction: int) -> bool:
        return 0 <= self._at + direction < len(self._places)

    def go(self, direction: int) -> None:
        """Past the tensors that are no longer listed."""
        sheet, here = self._selection.sheet, self._selection.row
        while sheet and self.can_go(direction):
            self._at += direction
            name, key = self._places[self._at]
            row = None if name is None else sheet.row_of.get(name)
            if (name is None or row is not None) and (row, key) != (here, self._selection.key):
                self._places[self._at] = None if row is None else sheet.names[row], key
                self._selection.choose(row, key=key)
                return

    def _note_slice(self) -> None:
        self._places[self._at] = self._places[self._at][0], self._selection.key

    def _note(self) -> None:
        sheet, row = self._selection.sheet, self._selection.row
        place = (sheet.names[row], self._selection.key) if sheet and row is not None else (None, "")
        if sheet and place != self._places[self._at]:
            self._places = [*self._places[: self._at + 1], place][-_LONGEST:]
            self._at = len(self._places) - 1
