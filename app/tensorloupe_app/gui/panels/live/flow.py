"""The gradient flow: how large the gradients are in each layer, now and earlier."""

import os
from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtCore import QModelIndex
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QFrame, QHBoxLayout

from tensorloupe_app.gui.kit.widgets import Covered, label, row
from tensorloupe_app.gui.plots import new_chart
from tensorloupe_app.gui.requests.flow import FIGURES, Flow, TraceFlow, layer_of
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.session.steps.series import Series
from tensorloupe_app.gui.sheets.cells import Cell, Heading, figure
from tensorloupe_app.gui.tables.table import Table

if TYPE_CHECKING:
    from tensorloupe_app.gui.plots.chart import Chart

_NONE = (
    "No gradients have been measured up to this step. tensorloupe.watch takes them from the "
    "model; another program gives them to inspect_gradients."
)
_KEY_DIGITS = 44
_DOTTED = 150
_LONGEST_TICK = 14


class FlowPanel(Covered):
    def __init__(self, session: Session, series: Series) -> None:
        super().__init__(QFrame())
        self._session, self._series = session, series
        self.flow: Flow | None = None
        self.chart: Chart | None = None
        self.table = Table("Gradients by layer")
        self.table.setObjectName("beside")
        self.table.stretch_limits = 6, 1000
        self.table.setFixedWidth(self.fontMetrics().horizontalAdvance("0") * _KEY_DIGITS)
        self._layout = QHBoxLayout(self.content)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(0)
        self._layout.addWidget(self.table)
        self.setFocusProxy(self.table)
        self.measure = QComboBox()
        self.measure.setAccessibleName("The figure of the gradient flow")
        self.measure.addItems(FIGURES)
        faint = label("faint lines are earlier steps", "muted")
        self.controls = row(faint, self.measure, margins=(0, 0, 0, 0))
        """For the page to place."""
        self._asked: object = None
        self._tracer = session.channel(self)
        self._tracer.answered.connect(self._show)
        self._tracer.freed.connect(self._ask)
        self.measure.currentIndexChanged.connect(self._ask)
        self.table.clicked.connect(self._choose_row)
        self.table.activated.connect(self._choose_row)
        session.cursor.step_changed.connect(self._ask)

    def showEvent(self, event: QShowEvent) -> None:
        self._ask()

    def refresh(self) -> None:
        self._asked = None
        self._ask()

    def zoom(self, factor: float | None) -> None:
        if self.chart and factor:
            self.chart.zoom(factor)
        elif self.chart:
            self.chart.forget_zoom()
            self._show(self.flow)

    def _ask(self) -> None:
        """A flow under way is awaited, or a run that grows fast would never get one."""
        history = self._series.history
        if history and self.isVisible() and not self._tracer.busy:
            asked = history, self._session.cursor.column, self.measure.currentText()
            if asked != self._asked:
                self._asked = asked
                self._tracer.send(TraceFlow(*asked))

    def _show(self, flow: Flow | None) -> None:
        self.flow = flow
        self.say("" if flow else _NONE)
        if flow is None:
            return
        if self.chart is None:
            self.chart = new_chart("Gradient flow", keeps_zoom=True)
            self.chart.clicked.connect(self._choose_place)
            self._layout.insertWidget(0, self.chart, 1)
        _draw(self.chart, flow)
        lines = []
        for at, layer in enumerate(flow.layers):
            value = float(flow.values[at, -1])
            cell = figure(None if np.isnan(value) else value, sampled=bool(flow.estimated[at]))
            lines.append(
                (Cell(layer), Cell("× not finite", tone="critical") if flow.bad[at] else cell)
            )
        step = Heading(f"step {flow.numbers[-1]:,}", 14, True)
        self.table.renew_rows((Heading("layer", 0), step), lines)

    def _choose_row(self, index: QModelIndex) -> None:
        self._choose_place(index.row())

    def _choose_place(self, x: float) -> None:
        sheet, flow = self._session.sheet, self.flow
        if not (sheet and flow and 0 <= round(x) < len(flow.layers)):
            return
        self.table.selectRow(round(x))
        rows = [
            at for at, name in enumerate(sheet.names) if layer_of(name) == flow.layers[round(x)]
        ]
        around = [
            n for _, n in sheet.root.walk() if rows and n.start <= rows[0] <= rows[-1] < n.stop
        ]
        if around and around[-1].children:
            self._session.choose_layer(around[-1])
        elif around:
            self._session.choose(rows[0])


def _draw(chart: "Chart", flow: Flow) -> None:
    with np.errstate(all="ignore"):
        heights = np.log10(flow.values)
    finite = heights[np.isfinite(heights)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (-1.0, 0.0)
    margin = max((high - low) / 10, 0.1)
    x, now = np.arange(len(flow.layers), dtype=float), heights[:, -1]
    chart.clear()
    chart.name_places(_ticks(flow.layers))
    chart.set_axis(0, "", (-0.5, x.size - 0.5))
    chart.set_axis(1, "", (low - 1.5 * margin, high + 1.5 * margin), logarithmic=True)
    for age, earlier in enumerate(heights.T[:-1]):
        chart.add_line(x, earlier, "muted", alpha=50 + 20 * age)
    chart.add_line(x, now, "accent", width=2)
    if x.size <= _DOTTED:
        chart.add_points(x[np.isfinite(now)], now[np.isfinite(now)], "accent", size=7, alpha=255)
    is_zero = flow.values[:, -1] == 0
    # Neither zero nor NaN has a height, and both are what one looks for here.
    for at, y, colour, symbol in (
        (is_zero & flow.estimated, low - margin, "muted", "t"),
        (is_zero & ~flow.estimated, low - margin, "warning", "t"),
        (flow.bad, high + margin, "nan", "x"),
    ):
        chart.add_points(x[at], np.full(at.sum(), y), colour, size=10, alpha=255, symbol=symbol)


def _ticks(layers: list[str]) -> list[str]:
    """Without the module that nearly all share, and short enough for several to fit."""
    shared = os.path.commonprefix(layers[:-1]).rpartition(".")[0] if len(layers) > 2 else ""  # noqa: RUF071
    names = [layer.removeprefix(f"{shared}.") for layer in layers]
    return [n if len(n) <= _LONGEST_TICK else f"…{n[1 - _LONGEST_TICK :]}" for n in names]
