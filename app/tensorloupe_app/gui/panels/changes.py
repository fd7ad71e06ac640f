"""The view of change per row and per column, with the rows that moved most."""

import sys

import numpy as np
from PySide6.QtCore import QModelIndex
from PySide6.QtWidgets import QComboBox, QWidget

from tensorloupe.tensor import text
from tensorloupe_app.gui.models.cells import Cell, Heading, figure
from tensorloupe_app.gui.models.subject import Group
from tensorloupe_app.gui.panels.table import Table
from tensorloupe_app.gui.panels.view import View
from tensorloupe_app.gui.plots import new_chart
from tensorloupe_app.gui.requests.charts import Profile, ProfileChange
from tensorloupe_app.gui.widgets import Line, column, label, row

_NOUNS = ("row", "column")


class ChangesView(View):
    TITLE = "Rows and columns"
    FOR_PAIRS_ONLY = True

    def build(self) -> None:
        self.charts = [new_chart(f"Change per {noun}", keeps_zoom=True) for noun in _NOUNS]
        self.table = Table("The largest changes")
        self.table.stretch_limits = 6, 1000
        self.direction = QComboBox()
        self.direction.setAccessibleName("List rows or columns")
        self.direction.addItems(["rows", "columns"])
        charts, leaders = QWidget(), QWidget()
        self.readout = Line("muted")
        layout = column(charts, *self.charts, row(self.readout))
        for direction, chart in enumerate(self.charts):
            layout.setStretch(direction, 1)
            chart.pointed.connect(self._describe)
        column(leaders, row(label("Moved most", "muted"), None, self.direction), self.table)
        leaders.setFixedWidth(self.fontMetrics().horizontalAdvance("0") * 36)
        column(self.content, row(charts, leaders, margins=(0, 0, 0, 0)))
        self.setFocusProxy(self.table)
        self.profiles: tuple[Profile, ...] = ()
        self._profiler = self.channel()
        self._profiler.answered.connect(self._take)
        self.direction.currentIndexChanged.connect(self._list)
        self.table.activated.connect(self._go_to_leader)

    def clear(self) -> None:
        self.profiles = ()
        self.table.show_rows((), ())
        for chart in self.charts:
            chart.clear()
            chart.forget_zoom()

    def fill(self, same_tensor: bool) -> None:
        group = self.groups[0]
        self.charts[0].setVisible(not group.plane.is_line)
        self.direction.setVisible(not group.plane.is_line)
        if not self.renewing:
            self.direction.setCurrentIndex(int(group.plane.is_line or group.names_tokens(1)))
        self._profiler.send(ProfileChange(group.planes[2].matrix))

    def zoom(self, factor: float | None) -> None:
        if factor is None:
            for chart in self.charts:
                chart.forget_zoom()
            self._take(self.profiles)
        for chart in self.charts if factor else ():
            chart.zoom(factor or 1.0)

    def _take(self, profiles: tuple[Profile, ...]) -> None:
        self.profiles = profiles
        if profiles and not any(profile[1].any() for profile in profiles):
            self.say("No value differs here.")
        for chart, noun, (places, rms, _) in zip(self.charts, _NOUNS, profiles, strict=False):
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
        self._list()

    def _list(self) -> None:
        if not self.profiles:
            return
        direction, group = self.direction.currentIndex(), self.groups[0]
        places, rms, leaders = self.profiles[direction]
        rows = [
            (
                Cell(group.plane.label(direction, places[at]) + "…" * (places.step > 1)),
                _name_cell(group, direction, places[at]),
                figure(float(rms[at])),
            )
            for at in leaders
        ]
        token = "label" if group.legends else "token" if group.names_tokens(direction) else ""
        noun = "index" if group.plane.is_line else _NOUNS[direction]
        self.table.show_rows(
            (Heading(noun, 7, True), Heading(token, 0), Heading("RMS Δ", 10, True)), rows
        )

    def _describe(self, x: float | None) -> None:
        direction, told = int(self.sender() is self.charts[1]), ""
        if self.profiles and x is not None:
            group, (places, rms, _) = self.groups[0], self.profiles[direction]
            if 0 <= (at := round(x / places.step)) < rms.size:
                name = group.plane.label(direction, places[at]), group.name(direction, places[at])
                told = f"{_NOUNS[direction]} {' '.join(name)}   RMS Δ {text.exact(float(rms[at]))}"
        self.readout.set(told)

    def _go_to_leader(self, index: QModelIndex) -> None:
        direction = self.direction.currentIndex()
        places, _, leaders = self.profiles[direction]
        at = places[leaders[index.row()]]
        cell = (0, at) if direction else (at, 0)
        self.session.choose(self.session.row, self.groups[0].plane.index_of(cell))


def _name_cell(group: Group, direction: int, at: int) -> Cell:
    """A label's names would not fit, and are left to the tooltip."""
    name, label = group.name(direction, at), group.label(direction, at)
    return Cell(", ".join(map(str, label)), name) if label else Cell(name)
