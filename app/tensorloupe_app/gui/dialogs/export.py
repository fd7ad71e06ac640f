"""Exporting tensors from the window: what to write, and in which type."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PySide6.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QFormLayout, QWidget

from tensorloupe.anatomy.decoding import as_float_model
from tensorloupe.report.export.casts import cast_type
from tensorloupe.report.export.writer import TARGETS, Order
from tensorloupe.storage.output import ANY_FILE, NO_FILE
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.slicing import Key, parse_key
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.compare import CompareSheet
from tensorloupe_app.gui.sheets.two_traces import TwoTracesSheet

_CASTS = ("float32", "float16", "bfloat16", "float64", "int64", "int32", "int8")


class _Choice(NamedTuple):
    title: str
    names: list[str]
    key: Key = ()


class ExportDialog(QDialog):
    """Of a comparison, it exports the side that the user picks."""

    def __init__(self, parent: QWidget, session: Session, names: list[str], key: str) -> None:
        """`names` are the sources' titles, and `key` is the slice in view as it was typed."""
        super().__init__(parent)
        assert session.sheet
        self.setWindowTitle("Export tensors")
        self._sheet = session.sheet
        self._choices = _choices(session, key)
        form = QFormLayout(self)
        form.setContentsMargins(16, 16, 16, 12)
        form.setSpacing(10)

        def ask(title: str, answers: list[str]) -> QComboBox:
            box = QComboBox()
            box.setAccessibleName(title.replace("&", ""))
            box.setSizeAdjustPolicy(
                QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
            )
            box.setMinimumContentsLength(40)
            box.addItems([text.printable(answer) for answer in answers])
            form.addRow(title, box)
            return box

        self.side = ask("F&rom", [f"{'AB'[at]}  {name}" for at, name in enumerate(names)])
        form.setRowVisible(self.side, len(names) == 2)
        self.what = ask("&Tensors", [choice.title for choice in self._choices])
        self.format = ask("&Format", list(TARGETS))
        self.cast = ask("&Cast", ["none", *_CASTS])
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        buttons.addButton("Export…", QDialogButtonBox.ButtonRole.AcceptRole)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        form.addRow(buttons)

    def order(self, path: Path, spared: tuple[Snapshot, ...]) -> Order:
        snapshot = self._sheet.snapshots[self.side.currentIndex()]
        choice = self._choices[self.what.currentIndex()]
        wanted: set[str | None] = set(choice.names)
        if isinstance(sheet := self._sheet, CompareSheet):  # Each side has its own names.
            rows = (sheet.counterparts(sheet.row_of[name]) for name in choice.names)
            wanted = {(row.a, row.b)[self.side.currentIndex()] for row in rows}
        elif isinstance(sheet, TwoTracesSheet):
            side = self.side.currentIndex()
            wanted = {sheet.name_in(side, sheet.row_of[name]) for name in choice.names}
        elif any(entry.decoded_from for entry in snapshot.entries.values()):
            snapshot = as_float_model(snapshot)
        entries = {name: entry for name, entry in snapshot.entries.items() if name in wanted}
        cast = cast_type(self.cast.currentText()) if self.cast.currentIndex() else None
        over = ANY_FILE if path.exists() else NO_FILE  # Of one that exists, the user was asked.
        return Order(replace(snapshot, entries=entries), path, choice.key, cast, spared, over)


def _choices(session: Session, typed: str) -> list[_Choice]:
    choices = []
    assert session.sheet
    names = session.sheet.names
    if session.row is not None:
        name = names[session.row]
        choices.append(_Choice(name, [name]))
        if key := _key_of(typed):
            choices.insert(0, _Choice(f"The slice [{_spelled(key)}] of {name}", [name], key))
    in_view = [names[row] for row in np.flatnonzero(session.in_view()).tolist()]
    return [*choices, _Choice(f"All in view: {text.counted(len(in_view), 'tensor')}", in_view)]


def _key_of(typed: str) -> Key:
    try:
        return parse_key(typed)
    except Error:
        return ()


def _spelled(key: Key) -> str:
    def part(item: object) -> str:
        if not isinstance(item, slice):
            return "..." if item is ... else str(item)
        bounds = (item.start, item.stop, item.step)
        return ":".join("" if bound is None else str(bound) for bound in bounds).removesuffix(":")

    return ", ".join(map(part, key))
