"""A sheet's conclusion: a headline, and short lines that lead to what they speak of."""

import html
from collections.abc import Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFrame, QHBoxLayout, QLabel

from tensorloupe.tensor.text import printable
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.kit.widgets import label
from tensorloupe_app.gui.sheets.remarks import Remark
from tensorloupe_app.gui.sheets.sheet import Sheet

_SHOWN = 3
_LONGEST = 600


class Verdict(QFrame):
    followed = Signal(object)
    """With a `Remark`'s target."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("header")
        self.remarks: Sequence[Remark] = ()
        self._is_open = False
        self.headline, self.lines = label(style="headline"), QLabel()
        self.lines.setTextFormat(Qt.TextFormat.RichText)
        self.lines.setWordWrap(True)
        self.lines.setMinimumWidth(100)
        self.lines.setTextInteractionFlags(Qt.TextInteractionFlag.TextBrowserInteraction)
        self.lines.linkActivated.connect(self._follow)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(10, 5, 8, 5)
        layout.setSpacing(14)
        layout.addWidget(self.headline)
        layout.addWidget(self.lines, 1)

    def show_sheet(self, sheet: Sheet) -> None:
        (headline, tone), self.remarks = sheet.headline, sheet.remarks
        self.setAccessibleDescription(printable(sheet.sentence))
        self.headline.setText(headline)
        self.headline.setVisible(bool(headline))
        if (style := f"color: {getattr(theme_of(self), tone)}") != self.headline.styleSheet():
            self.headline.setStyleSheet(style)
        self._write()

    def show_remarks(self, remarks: Sequence[Remark]) -> None:
        """With no headline."""
        self.remarks = remarks
        self.headline.hide()
        self._write()

    def _write(self) -> None:
        def link(at: object, words: str) -> str:
            style = f"color:{theme_of(self).accent}; text-decoration:none"
            return f"<a href='{at}' style='{style}'>{words}</a>"

        lines = []
        for at, (words, target, anchor) in enumerate(self.remarks):
            words = words[:_LONGEST] + "…" * (len(words) > _LONGEST)
            cut = words.partition(anchor) if anchor and anchor in words else (f"{words} ", "›", "")
            before, inner, after = (html.escape(printable(part)) for part in cut)
            lines.append(before + link(at, inner) + after if target else before.rstrip())
        if len(lines) > _SHOWN:
            toggle = "Show less" if self._is_open else f"{len(lines) - _SHOWN} more…"
            lines = lines if self._is_open else lines[:_SHOWN]
            lines[-1] += f" &nbsp; {link('more', toggle)}"
        self.lines.setText("<br>".join(lines))

    def _follow(self, at: str) -> None:
        if at == "more":
            self._is_open = not self._is_open
            self._write()
        else:
            self.followed.emit(self.remarks[int(at)].target)
