"""The Rules tab: how the tensors came to be paired, and the means to overrule it."""

from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QModelIndex, Qt, Signal
from PySide6.QtGui import QKeyEvent, QShowEvent
from PySide6.QtWidgets import QCheckBox, QWidget

from tensorloupe.anatomy.transforms import Transform
from tensorloupe.comparison.rule_files.patterns import Pattern
from tensorloupe.comparison.rule_files.rules import PairRule, Rules
from tensorloupe.comparison.rule_files.transform_text import askable
from tensorloupe.system.errors import Error
from tensorloupe_app.gui.dialogs.rules import IgnoreDialog, PairDialog
from tensorloupe_app.gui.kit.widgets import Covered, button, column, row
from tensorloupe_app.gui.requests.rules import LoadRules
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.compare import CompareSheet
from tensorloupe_app.gui.sheets.rule_lines import HEADINGS, RuleLine, rule_lines
from tensorloupe_app.gui.tables.table import Table


class RulesPanel(QWidget):
    counted = Signal(int)
    told = Signal(str)
    refused = Signal(str)
    """Why a rule file was not loaded."""
    load_asked = Signal()
    save_asked = Signal()

    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent)
        self._session = session
        self._lines: list[RuleLine] = []
        self._wants_focus = False
        self.table = Table("Rules")
        self.table.setSelectionMode(Table.SelectionMode.SingleSelection)
        self.cover = Covered(self.table)
        self.infer = QCheckBox("Infer pairs")
        self.infer.setToolTip("If not, tensors are paired by equal names and your rules alone.")
        self.infer.clicked.connect(self.toggle_inference)
        self.buttons = {
            title: button(title, slot)
            for title, slot in (
                ("Pair…", self.pair),
                ("Change…", self.change),
                ("Ignore…", self.ignore),
                ("Remove", self.remove),
                ("Load…", self.load_asked.emit),
                ("Save…", self.save_asked.emit),
            )
        }
        *edits, load, save = self.buttons.values()
        bar = row(*edits, None, self.infer, load, save, margins=(6, 3, 6, 3))
        bar.setObjectName("header")
        column(self, bar, self.cover).setStretch(1, 1)

        self._loader = session.channel(self)
        self._loader.answered.connect(self._take_rules)
        self._loader.failed.connect(self._refuse)
        self.table.selectionModel().selectionChanged.connect(self._enable)
        self.table.selectionModel().currentRowChanged.connect(self._choose)
        self.table.clicked.connect(self._choose)
        self.table.doubleClicked.connect(self.change)
        session.sheet_changed.connect(self._fill)
        session.state_changed.connect(self._explain)

    def pair(self) -> None:
        """Make a rule, beginning with the chosen tensor."""
        self._ask_pair(*self._chosen_pair())

    def change(self) -> None:
        """Of the chosen line, or else of the chosen tensor."""
        subject = self._subject
        if isinstance(subject, PairRule):
            self._ask_pair((subject.a, subject.b), subject.transforms, former=subject)
        elif isinstance(subject, str):
            self._ask_ignore((subject, ""), former=subject)
        elif subject and subject.transforms == subject.matches[0].transforms:
            members = [] if subject.is_regular else subject.names
            self._ask_pair((subject.a, subject.b), askable(subject.transforms), members=members)
        else:
            self.pair()

    def ignore(self) -> None:
        subject = self._subject
        if isinstance(subject, Pattern):
            # An anonymous side's pattern would take in the tensors of other lines.
            self._ask_ignore((subject.a, subject.b if subject.is_regular else ""))
        else:
            self._ask_ignore(self._chosen_pair()[0])

    def remove(self) -> None:
        if isinstance(subject := self._subject, PairRule | str):
            self._apply(self._without(subject))
        else:
            self.told.emit("Choose one of your own rules in the Rules tab first.")

    def toggle_inference(self) -> None:
        self._apply(replace(self._session.rules, infer=not self._session.rules.infer))

    def load(self, path: Path) -> None:
        self._loader.send(LoadRules(path))

    def showEvent(self, event: QShowEvent) -> None:
        """The page is covered while it reopens, which takes the keyboard away."""
        if self._wants_focus:
            self._wants_focus = False
            (self.table if self._lines else self.infer).setFocus()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.table.hasFocus():
            self.change()
        elif event.key() in (Qt.Key.Key_Delete, Qt.Key.Key_Backspace):
            self.remove()
        else:
            super().keyPressEvent(event)

    @property
    def _sheet(self) -> CompareSheet | None:
        return sheet if isinstance(sheet := self._session.sheet, CompareSheet) else None

    @property
    def _is_of_traces(self) -> bool:
        return self._session.sheet is not None and not self._session.sheet.IS_MODEL

    @property
    def _subject(self) -> PairRule | str | Pattern | None:
        chosen = self.table.selectionModel().selectedRows() if self.isVisible() else []
        return self._lines[chosen[0].row()].subject if chosen else None

    def _chosen_pair(self) -> tuple[tuple[str, str], tuple[Transform, ...]]:
        if self._sheet is None or self._session.row is None:
            return ("", ""), ()
        a, b, match, *_ = self._sheet.counterparts(self._session.row)
        return (a or "", b or ""), askable(match.transforms if match else ())

    def _ask_pair(
        self,
        names: tuple[str, str],
        steps: tuple[Transform, ...],
        *,
        members: list[tuple[str, str]] | None = None,
        former: PairRule | None = None,
    ) -> None:
        if self._sheet is None:
            return
        dialog = PairDialog(self, self._sheet.pairing, names, steps, members or ())
        if dialog.exec():
            rules, made = self._without(former), {(rule.a, rule.b) for rule in dialog.rules}
            kept = (rule for rule in rules.pairs if (rule.a, rule.b) not in made)
            self._apply(replace(rules, pairs=(*dialog.rules, *kept)))
        dialog.deleteLater()

    def _ask_ignore(self, names: tuple[str, str], former: str | None = None) -> None:
        if self._sheet is None:
            return
        dialog = IgnoreDialog(self, self._sheet.pairing, names)
        if dialog.exec():
            rules = self._without(former)
            patterns = dict.fromkeys((*rules.ignore, *dialog.patterns))
            self._apply(replace(rules, ignore=tuple(patterns)))
        dialog.deleteLater()

    def _without(self, unwanted: PairRule | str | None) -> Rules:
        rules = self._session.rules
        pairs = tuple(rule for rule in rules.pairs if rule != unwanted)
        return replace(rules, pairs=pairs, ignore=tuple(p for p in rules.ignore if p != unwanted))

    def _apply(self, rules: Rules) -> None:
        self._wants_focus = self.isVisible()
        self.refused.emit("")
        self._session.set_rules(rules)

    def _take_rules(self, rules: Rules) -> None:
        self._apply(replace(rules, infer=self._session.rules.infer))

    def _refuse(self, error: Error) -> None:
        self.refused.emit(str(error))

    def _fill(self) -> None:
        session, sheet = self._session, self._sheet
        is_pair = session.sheet is not None and len(session.sources) == 2
        self._lines = list(rule_lines(session.rules, session.faults, sheet)) if is_pair else []
        for editor in (self.infer, *map(self.buttons.__getitem__, ("Pair…", "Change…", "Ignore…"))):
            editor.setVisible(not self._is_of_traces)
        self.table.show_rows(HEADINGS, [line.cells for line in self._lines])
        self.infer.setChecked(session.rules.infer)
        self.counted.emit(len(self._lines))
        self._enable()
        self._explain()

    def _explain(self) -> None:
        if self._lines:
            self.cover.say("")
        elif self._is_of_traces:
            self.cover.say("Values are paired by order and by value. A rule file overrules that.")
        elif not self._session.rules.infer:
            self.cover.say("Inference is off: tensors are paired by equal names alone.")
        elif self._session.state == "complete":
            self.cover.say("No tensor is renamed or transformed.")
        else:
            self.cover.say("No tensor is renamed so far. Not every value has been read yet.")

    def _enable(self) -> None:
        chosen = [self._lines[at.row()] for at in self.table.selectionModel().selectedRows()]
        self.buttons["Change…"].setEnabled(bool(chosen))
        self.buttons["Remove"].setEnabled(any(not isinstance(c.subject, Pattern) for c in chosen))

    def _choose(self, index: QModelIndex) -> None:
        if self._sheet and index.isValid() and (matches := self._lines[index.row()].matches):
            self._session.choose(self._sheet.row_of.get(matches[0].label))
