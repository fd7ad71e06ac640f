"""Tables of labelled figures, with the ways to the values that they are about."""

from collections.abc import Sequence

from PySide6.QtCore import QModelIndex, Qt

from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.cells import Cell, Heading
from tensorloupe_app.gui.sheets.facts import Fact
from tensorloupe_app.gui.tables.table import Table

_LINK = Cell("go to", "Go to where this is", "accent")


class FactTable(Table):
    def __init__(self, name: str, session: Session, *, long_labels: bool = False) -> None:
        """The labels or else the values get the room. Short ones may use that of an absent link."""
        super().__init__(name)
        self._session = session
        self._long_labels = long_labels
        self.facts: Sequence[Fact] = ()
        self.stretch_limits = 6, 1000
        self.horizontalHeader().hide()
        self.setAlternatingRowColors(False)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.clicked.connect(self._follow_link)
        self.activated.connect(self._go_to)

    def show_facts(self, facts: Sequence[Fact], *, renewed: bool = False) -> None:
        self.facts = facts
        self.clearSpans()
        label, value = (0, 9) if self._long_labels else (9, 0)
        headings = Heading("figure", label), Heading("value", value, True), Heading("", 4)
        (self.renew_rows if renewed else self.show_rows)(headings, [_cells(f) for f in facts])
        for at, fact in enumerate(facts):
            if fact.value is None or not fact.label:
                self.setSpan(at, 0, 1, 3)
            elif not fact.value.text:
                self.setSpan(at, 0, 1, 2)
            elif fact.target is None and self._long_labels:
                self.setSpan(at, 1, 1, 2)

    def _follow_link(self, index: QModelIndex) -> None:
        if index.column() == 2:
            self._go_to(index)

    def _go_to(self, index: QModelIndex) -> None:
        target, session = self.facts[index.row()].target, self._session
        if isinstance(target, str) and session.sheet:
            session.choose(session.sheet.row_of[target])
        elif isinstance(target, tuple):
            session.choose(session.row, target)


class FactsPanel(FactTable):
    """The pane beneath the tree."""

    def __init__(self, session: Session) -> None:
        super().__init__("Figures of the chosen tensor", session)
        self._row: int | None = None
        self._of_slice: Sequence[Fact] = ()
        self.setMinimumWidth(self.fontMetrics().horizontalAdvance("0") * 26)
        session.selection_changed.connect(self._fill)
        session.figures_changed.connect(self._fill)

    def show_slice(self, facts: Sequence[Fact]) -> None:
        """They stand above the whole tensor's."""
        self._of_slice = facts
        self._fill()

    def _fill(self) -> None:
        sheet, row = self._session.sheet, self._session.row
        facts = sheet.facts(row) if sheet and row is not None else ()
        if facts and self._of_slice:
            facts = [*self._of_slice, Fact("The whole tensor"), *facts[facts[0].value is None :]]
        if facts != self.facts:
            self.show_facts(facts, renewed=row == self._row)
            self._row = row


def _cells(fact: Fact) -> tuple[Cell, Cell, Cell]:
    if fact.value is None:
        return Cell(fact.label, heading=True), Cell(), Cell()
    if not fact.label:
        return fact.value._replace(text=f"   {fact.value.text}"), Cell(), Cell()
    label = Cell(fact.label, f"{fact.label} {fact.aside}".strip(), "muted", fact.aside)
    return label, fact.value, Cell() if fact.target is None else _LINK
