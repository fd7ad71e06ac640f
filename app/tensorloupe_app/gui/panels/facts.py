"""The pane beside the plots: the chosen tensor's figures, and the ways to its notable values."""

from collections.abc import Sequence

from PySide6.QtCore import QModelIndex, Qt

from tensorloupe_app.gui.models.cells import Cell, Heading
from tensorloupe_app.gui.models.facts import Fact
from tensorloupe_app.gui.panels.table import Table
from tensorloupe_app.gui.session import Session

_HEADINGS = (Heading("figure", 9), Heading("value", 0, True), Heading("", 4))
_LINK = Cell("go to", "Go to where this is", "accent")


class FactsPanel(Table):
    def __init__(self, session: Session) -> None:
        super().__init__("Figures of the chosen tensor")
        self._session = session
        self.facts: Sequence[Fact] = ()
        self._row: int | None = None
        self.stretch_limits = 6, 1000
        self.horizontalHeader().hide()
        self.setAlternatingRowColors(False)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(self.fontMetrics().horizontalAdvance("0") * 26)
        self.clicked.connect(self._follow_link)
        self.activated.connect(self._go_to)
        session.selection_changed.connect(self._fill)
        session.figures_changed.connect(self._fill)

    def _fill(self) -> None:
        sheet, row = self._session.sheet, self._session.row
        facts = sheet.facts(row) if sheet and row is not None else ()
        if facts == self.facts:
            return
        self.facts = facts
        self.clearSpans()
        show = self.renew_rows if row == self._row else self.show_rows
        self._row = row
        show(_HEADINGS, [_cells(fact) for fact in facts])
        for at, fact in enumerate(facts):
            if fact.value is None:
                self.setSpan(at, 0, 1, 3)

    def _follow_link(self, index: QModelIndex) -> None:
        if index.column() == 2:
            self._go_to(index)

    def _go_to(self, index: QModelIndex) -> None:
        target, session = self.facts[index.row()].target, self._session
        if isinstance(target, str) and session.sheet:
            session.choose(session.sheet.row_of[target])
        elif isinstance(target, tuple):
            session.choose(session.row, target)


def _cells(fact: Fact) -> tuple[Cell, Cell, Cell]:
    if fact.value is None:
        return Cell(fact.label, heading=True), Cell(), Cell()
    return Cell(fact.label, tone="muted"), fact.value, Cell() if fact.target is None else _LINK
