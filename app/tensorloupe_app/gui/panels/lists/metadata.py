"""A snapshot's plain values, or the differences between those of two."""

from PySide6.QtCore import Signal

from tensorloupe_app.gui.kit.widgets import Covered
from tensorloupe_app.gui.requests.metadata import ListMetadata, MetadataRows
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.tables.table import Table

_EMPTY = "No metadata is stored here. Open a model's folder to see its config.json."


class MetadataPanel(Covered):
    counted = Signal(int)
    """With the number of differences that change how the model behaves."""

    def __init__(self, session: Session) -> None:
        self.table = Table("Metadata")
        super().__init__(self.table)
        self._session = session
        self._lister = session.channel(self)
        self._lister.answered.connect(self._show)
        session.sheet_changed.connect(self._start_over)
        session.values_changed.connect(self._ask)

    def _start_over(self) -> None:
        self._lister.drop()
        self.table.show_rows((), ())
        self.counted.emit(0)
        self._ask()

    def _ask(self) -> None:
        if self._session.sheet:
            self._lister.send(ListMetadata(self._session.sheet.snapshots))

    def _show(self, listed: MetadataRows) -> None:
        self.table.renew_rows(listed.headings, listed.rows)
        self.say("" if listed.rows else _EMPTY)
        self.counted.emit(listed.differences)
