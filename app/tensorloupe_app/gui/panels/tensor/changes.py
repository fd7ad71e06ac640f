"""The view of change per row and per column, with the rows that moved most."""

import sys
from functools import lru_cache
from pathlib import Path

import numpy as np
from PySide6.QtCore import QModelIndex
from PySide6.QtWidgets import QComboBox, QFileDialog, QHBoxLayout, QSizePolicy, QWidget

from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit.widgets import Covered, Field, Line, button, column, label, row
from tensorloupe_app.gui.panels.tensor.view import View
from tensorloupe_app.gui.plots import new_chart
from tensorloupe_app.gui.requests.changes import Profile, ProfileChange, RankChanges, Ranking
from tensorloupe_app.gui.sheets.cells import Cell, Heading, figure
from tensorloupe_app.gui.sheets.facts import share_cell
from tensorloupe_app.gui.sheets.subject import Group
from tensorloupe_app.gui.tables.table import Table

_NOUNS = ("row", "column")
_FIGURES = Heading("RMS Δ", 9, True), Heading("rel. L2", 8, True)
_FIRST_FIGURE = 3


class ChangesView(View):
    TITLE = "Rows and columns"
    FOR_PAIRS_ONLY = True

    def build(self) -> None:
        self.charts = [new_chart(f"Change per {noun}", keeps_zoom=True) for noun in _NOUNS]
        self.table = Table("The largest changes")
        self.table.stretch_limits = 6, 1000
        self.search = Field("Find a token", "Find a token…")
        self.search.setClearButtonEnabled(True)
        self._title = Line("muted")
        self._title.set("Moved most")
        self.direction, self.order = QComboBox(), QComboBox()
        self.direction.setAccessibleName("List rows or columns")
        self.direction.addItems(["rows", "columns"])
        self.order.setAccessibleName("Order the list by")
        self.order.addItems([f"by {heading.title}" for heading in _FIGURES])
        self.cover = Covered(self.table)
        charts, leaders = QWidget(), QWidget()
        self.readout = Line("muted")
        layout = column(charts, *self.charts, row(self.readout))
        for direction, chart in enumerate(self.charts):
            layout.setStretch(direction, 1)
            chart.pointed.connect(self._describe)
        choices = row(self._title, self.search, self.direction, self.order, spacing=4)
        self.why = label(style="muted", wrap=True)
        self.chooser = button("Choose…", self._choose_tokenizer)
        self.nameless = row(self.why, self.chooser, grow=0)
        self.nameless.hide()
        column(leaders, choices, self.nameless, self.cover).setStretch(2, 1)
        self.session.tokens_changed.connect(self._explain_tokens)
        leaders.setMaximumWidth(self.fontMetrics().horizontalAdvance("0") * 50)
        self.search.hide()
        charts.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        both = QHBoxLayout(self.content)
        both.setContentsMargins(0, 0, 0, 0)
        both.addWidget(charts, 2)
        both.addWidget(leaders, 3)
        self.setFocusProxy(self.table)
        self.profiles: tuple[Profile, ...] = ()
        self._listed: Array = np.empty(0, int)
        """For each row of the table, its row or column of the matrix."""
        self._profiler, self._ranker = self.channel(), self.channel()
        self._profiler.answered.connect(self._take)
        self._ranker.answered.connect(self._list)
        for signal in (self.direction.currentIndexChanged, self.order.currentIndexChanged):
            signal.connect(self._rank)
        self.search.textChanged.connect(self._rank)
        self.search.returnPressed.connect(self.table.setFocus)
        self.table.horizontalHeader().sectionClicked.connect(self._order_by)
        self.table.activated.connect(self._go_to_listed)

    def clear(self) -> None:
        self.profiles = ()
        self.table.show_rows((), ())
        self.cover.say("")
        for chart in self.charts:
            chart.clear()
            chart.forget_zoom()

    def fill(self, same_tensor: bool) -> None:
        group = self.groups[0]
        self.charts[0].setVisible(not group.plane.is_line)
        self.direction.setVisible(not group.plane.is_line)
        if not self.renewing:
            self.direction.setCurrentIndex(int(group.plane.is_line or group.names_tokens(1)))
        self._profiler.send(ProfileChange(group))
        self._explain_tokens()

    def _explain_tokens(self) -> None:
        sheet, tokens = self.session.sheet, self.session.tokens
        is_table = sheet is not None and self.session.row == sheet.embedding and bool(self.groups)
        self.nameless.setVisible(
            is_table and tokens is not None and self.groups[0].token_axis is None
        )
        self.why.setText(
            f"The rows have no names: the tokenizer's {len(tokens):,} tokens do not fit them."
            if tokens
            else "The rows have no names: no tokenizer.json could be read beside either model."
        )

    def _choose_tokenizer(self) -> None:
        kinds = "Tokenizers (*.json);;All files (*)"
        if path := QFileDialog.getOpenFileName(self, "Choose a tokenizer.json", "", kinds)[0]:
            self.session.read_tokens(Path(path))

    def zoom(self, factor: float | None) -> None:
        if factor is None:
            for chart in self.charts:
                chart.forget_zoom()
            self._take(self.profiles)
        for chart in self.charts if factor else ():
            chart.zoom(factor or 1.0)

    def _take(self, profiles: tuple[Profile, ...]) -> None:
        self.profiles = profiles
        if profiles and not any(profile.rms.any() for profile in profiles):
            self.say("No value differs here.")
        for chart, noun, (places, rms, *_) in zip(self.charts, _NOUNS, profiles, strict=False):
            x, finite = np.arange(rms.size, dtype=float) * places.step, np.isfinite(rms)
            top = min(float(rms[finite].max(initial=0.0)) * 1.08, sys.float_info.max) or 1.0
            chart.clear()
            chart.set_axis(0, f"RMS of B − A by {noun}", (-0.5, places.stop - 0.5))
            chart.set_axis(1, "", (0.0, top))
            chart.add_line(x, rms, "accent")
            if rms.size <= 200:
                chart.add_points(x[finite], rms[finite], "accent", size=5, alpha=255)
            if (bad := x[~finite][:500]).size:
                chart.add_points(bad, np.full(bad.size, top / 1.08), "nan", size=8, alpha=255)
        self._rank()

    def _order_by(self, column: int) -> None:
        if column >= _FIRST_FIGURE:
            self.order.setCurrentIndex(column - _FIRST_FIGURE)

    def _rank(self) -> None:
        if self.profiles:
            profile = self.profiles[self.direction.currentIndex()]
            self.search.setVisible(bool(profile.tokens))
            self._title.setVisible(not profile.tokens)
            sought = self.search.text() if profile.tokens else ""
            self._ranker.send(RankChanges(profile, bool(self.order.currentIndex()), sought))

    def _list(self, ranking: Ranking) -> None:
        direction, group = self.direction.currentIndex(), self.groups[0]
        places, rms, relative, _ = self.profiles[direction]

        @lru_cache(1)
        def cells(row: int) -> tuple[Cell, ...]:
            at = int(ranking.order[row])
            return (
                figure(int(ranking.ranks[at]))._replace(tone="muted"),
                Cell(group.plane.label(direction, places[at]) + "…" * (places.step > 1)),
                _name_cell(group, direction, places[at]),
                figure(float(rms[at])),
                share_cell(float(relative[at]) if np.isfinite(relative[at]) else None),
            )

        token = "label" if group.legends else "token" if group.names_tokens(direction) else ""
        noun = "index" if group.plane.is_line else _NOUNS[direction]
        digits = len(f"{len(places):,}")
        headings = Heading("rank", max(digits, 4), True), Heading(noun, 6, True), Heading(token, 0)
        self._listed = ranking.order * places.step
        self.table.cells.sorted_by = _FIRST_FIGURE + self.order.currentIndex(), True
        self.table.show_cells((*headings, *_FIGURES), ranking.order.size, lambda r, c: cells(r)[c])
        self.cover.say("" if ranking.order.size else "No token holds this text.")

    def _describe(self, x: float | None) -> None:
        direction, told = int(self.sender() is self.charts[1]), ""
        if self.profiles and x is not None:
            group, (places, rms, *_) = self.groups[0], self.profiles[direction]
            if 0 <= (at := round(x / places.step)) < rms.size:
                name = group.plane.label(direction, places[at]), group.name(direction, places[at])
                told = f"{_NOUNS[direction]} {' '.join(name)}   RMS Δ {text.exact(float(rms[at]))}"
        self.readout.set(told)

    def _go_to_listed(self, index: QModelIndex) -> None:
        direction, at = self.direction.currentIndex(), int(self._listed[index.row()])
        cell = (0, at) if direction else (at, 0)
        self.session.choose(self.session.row, self.groups[0].plane.index_of(cell))


def _name_cell(group: Group, direction: int, at: int) -> Cell:
    """A label's names would not fit, and are left to the tooltip."""
    name, values = group.name(direction, at), group.label(direction, at)
    return Cell(", ".join(map(str, values)), name) if values else Cell(name)
