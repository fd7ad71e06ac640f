"""What the chosen tensor was made from and used by, and the events of its life."""

from datetime import datetime

from PySide6.QtCore import QModelIndex
from PySide6.QtGui import QShowEvent

from tensorloupe.anatomy.names.regimes import ACTIVATIONS
from tensorloupe.live.wire.client import Relations
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe_app.gui.kit.widgets import Covered, row
from tensorloupe_app.gui.requests.series import Relate
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.session.steps.series import Series
from tensorloupe_app.gui.sheets.cells import Cell, Heading, figure
from tensorloupe_app.gui.sheets.live import LiveSheet
from tensorloupe_app.gui.tables.table import Table

_LINKS = (
    Heading("relation", 10),
    Heading("tensor", 0),
    Heading("operation", 16),
    Heading("weight", 8, True),
)
_CHOOSE = "Choose a tensor to see what it was made from, what uses it, and the events of its life."
_UNTRACKED = (
    "The process has told nothing of this tensor. Dependencies and events come from its calls of "
    "inspect_tensor, track_dependency and record_lifecycle_event."
)
_EVENT_DIGITS = 44


class RelationsPanel(Covered):
    def __init__(self, session: Session, series: Series) -> None:
        self.links, self.events = Table("Dependencies"), Table("Lifecycle")
        both = row(self.links, self.events, margins=(0, 0, 0, 0), spacing=0)
        super().__init__(both)
        self._session, self._series = session, series
        self.events.setObjectName("beside")
        self.events.stretch_limits = 6, 1000
        self.events.setFixedWidth(self.fontMetrics().horizontalAdvance("0") * _EVENT_DIGITS)
        self.setFocusProxy(self.links)
        self._names: list[str] = []
        self._is_known = False
        self._asker = session.channel(self)
        self._asker.answered.connect(self._show)
        self._asker.failed.connect(self._fail)
        self.links.clicked.connect(self._choose)
        self.links.activated.connect(self._choose)
        session.selection_changed.connect(self._start_over)
        series.pulse.changed.connect(self._follow)
        self.say(_CHOOSE)

    def showEvent(self, event: QShowEvent) -> None:
        self._ask()

    def _start_over(self) -> None:
        self._asker.drop()
        self._is_known = False
        self.links.clearSelection()
        self.say(_CHOOSE if self._session.row is None else " ")
        self._ask()

    def _follow(self) -> None:
        if self._series.pulse.answers and not self._series.pulse.paused:
            self._ask()

    def _ask(self) -> None:
        connection, sheet, chosen = self._series.connection, self._session.sheet, self._session.row
        is_wanted = self.isVisible() and not self._asker.busy
        if is_wanted and connection and isinstance(sheet, LiveSheet) and chosen is not None:
            # Gradients belong to their weight.
            prefix = ACTIVATIONS if sheet.part == "activations" else ""
            self._asker.send(Relate(connection, prefix + sheet.names[chosen]))

    def _fail(self, error: Error) -> None:
        if not self._is_known:
            self.say(str(error))

    def _show(self, relations: Relations | None) -> None:
        self._is_known = True
        self.say("" if relations else _UNTRACKED)
        if relations is None:
            return
        links = [("made from", link) for link in relations.made_from]
        links += [("used by", link) for link in relations.used_by]
        self._names = [link.name for _, link in links]
        lines = [
            (Cell(how, tone="muted"), Cell(name, tone="accent"), Cell(operation), figure(weight))
            for how, (name, operation, weight) in links
        ]
        none = Cell(), Cell("No dependency has been tracked.", tone="muted"), Cell(), Cell()
        self.links.renew_rows(_LINKS, lines or [none])
        accesses = text.counted(relations.access_count, "access", "accesses")
        self.events.renew_rows(
            (Heading(f"lifecycle · {accesses}", 0), Heading("at", 13, True)),
            [(Cell(event.kind), _moment(event.time)) for event in reversed(relations.events)],
        )

    def _choose(self, index: QModelIndex) -> None:
        if index.row() < len(self._names):
            self._series.show_series(self._names[index.row()])


def _moment(seconds: float) -> Cell:
    try:
        moment = datetime.fromtimestamp(seconds).isoformat(" ", "milliseconds")
    except (ValueError, OverflowError, OSError):
        return figure(None)
    return Cell(moment.partition(" ")[2], moment)
