"""The dialogs in which a rule is made or changed."""

from collections.abc import Iterable, Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCompleter, QDialog, QDialogButtonBox, QFormLayout, QWidget

from tensorloupe.anatomy.transforms import Transform
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.comparison.rule_files.rules import FaultyRule, PairRule, Rules, ruled_matches
from tensorloupe.comparison.rule_files.transform_text import parse_transform
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe_app.gui.kit.widgets import Field, label
from tensorloupe_app.gui.sheets.rule_lines import spelled

_WILDCARDS = "# stands for a number and * for any text."
_EXAMPLES = (
    "Transforms bring B into A's layout, in order, with ; between them: transpose axes=1,0; "
    "reshape shape=4,-1; rotary heads=8; slice axis=0 start=0 stop=64; index at=0; "
    "scale factor=2; offset value=1; overlap."
)


class _NamesDialog(QDialog):
    def __init__(
        self, parent: QWidget, title: str, pairing: Pairing, names: tuple[str, str]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self._pairing = pairing
        self._form = QFormLayout(self)
        self._form.setContentsMargins(16, 16, 16, 12)
        self._form.setSpacing(10)
        self.a = self._ask("In &A", names[0], pairing.stock_a.weights)
        self.b = self._ask("In &B", names[1], pairing.stock_b.weights)
        self.fault = label(style="error", wrap=True)

    def _ask(self, title: str, answer: str, choices: Iterable[str] = ()) -> Field:
        field = Field(title.replace("&", ""), "")
        field.setText(answer)
        field.setMinimumWidth(64 * self.fontMetrics().horizontalAdvance("0"))
        completer = QCompleter(list(choices), field)
        completer.setFilterMode(Qt.MatchFlag.MatchContains)
        completer.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        field.setCompleter(completer)
        self._form.addRow(title, field)
        return field

    def _finish(self, hint: str, verb: str) -> None:
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        buttons.addButton(verb, QDialogButtonBox.ButtonRole.AcceptRole).setDefault(True)
        buttons.accepted.connect(self._try)
        buttons.rejected.connect(self.reject)
        for widget in (label(hint, "muted", wrap=True), self.fault, buttons):
            self._form.addRow(widget)

    def _try(self) -> None:
        try:
            self._read()
        except Error as error:
            cause = error.cause if isinstance(error, FaultyRule) else str(error)
            self.fault.setText(text.printable(cause))
            self.adjustSize()
        else:
            self.accept()

    def _read(self) -> None:
        """Take what was typed, or raise `Error`."""
        raise NotImplementedError


class PairDialog(_NamesDialog):
    """With `members`, the names are only a heading, and the transforms are for each of those."""

    def __init__(
        self,
        parent: QWidget,
        pairing: Pairing,
        names: tuple[str, str],
        steps: Sequence[Transform],
        members: Sequence[tuple[str, str]] = (),
    ) -> None:
        super().__init__(parent, "Pair tensors", pairing, names)
        self.rules: tuple[PairRule, ...] = ()
        self._members = members
        self.transforms = self._ask("&Transforms", spelled(steps))
        self.transforms.setPlaceholderText("none")
        for field in (self.a, self.b):
            field.setEnabled(not members)
        self._finish(f"{_WILDCARDS} {_EXAMPLES}", "Pair")
        next((f for f in (self.a, self.b) if not f.text()), self.transforms).setFocus()

    def _read(self) -> None:
        written = filter(str.strip, self.transforms.text().split(";"))
        steps = tuple(map(parse_transform, written))
        names = self._members or [(self.a.text().strip(), self.b.text().strip())]
        if not all(names[0]):
            raise Error("Name a tensor of A and one of B.")
        rules = tuple(PairRule(a, b, steps) for a, b in names)
        list(ruled_matches(Rules(rules), self._pairing.stock_a, self._pairing.stock_b))
        self.rules = rules


class IgnoreDialog(_NamesDialog):
    def __init__(self, parent: QWidget, pairing: Pairing, names: tuple[str, str]) -> None:
        super().__init__(parent, "Ignore tensors", pairing, names)
        self.patterns: tuple[str, ...] = ()
        self._former = names
        self._finish(f"{_WILDCARDS} One is enough: each applies to both sides.", "Ignore")

    def _read(self) -> None:
        patterns = tuple(dict.fromkeys(filter(None, (f.text().strip() for f in (self.a, self.b)))))
        if not patterns:
            raise Error("Give a name or a pattern.")
        names = [*self._pairing.a.entries, *self._pairing.b.entries]
        for pattern in patterns:
            if pattern not in self._former and not any(map(Rules((), (pattern,)).ignores, names)):
                raise Error(f"No tensor that is compared matches {pattern!r}.")
        self.patterns = patterns
