"""The Distribution view: histograms that are counted anew whenever they are zoomed."""

import math
from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QCheckBox, QWidget

from tensorloupe.measure.statistics.histogram import Histogram
from tensorloupe.tensor import text
from tensorloupe_app.gui.kit.theme import SIDE_COLOURS
from tensorloupe_app.gui.kit.widgets import Line, button, column, row
from tensorloupe_app.gui.panels.tensor.view import View
from tensorloupe_app.gui.plots import new_chart
from tensorloupe_app.gui.requests.charts import Distribute, Distribution
from tensorloupe_app.gui.sheets.sheet import Side

_REBIN_MS = 120
_COLOURS = {**SIDE_COLOURS, "B − A": "muted"}
# On a logarithmic axis, an empty bin lies this far below a count of one.
_LOG_FLOOR = -0.4


class Histograms(QWidget):
    """Those of some sides, laid over one another."""

    def __init__(self, view: "DistributionView") -> None:
        super().__init__()
        self._view = view
        self.chart = new_chart("Histogram")
        self.note = Line("muted")
        column(self, self.chart, row(self.note, margins=(12, 0, 8, 0))).setStretch(0, 1)
        self.sides: Sequence[Side] = ()
        self.distribution: Distribution | None = None
        self._zoomed = self._whole_range = self._is_renewed = False
        self._counter = view.channel(self)
        self._counter.answered.connect(self._take)
        self._timer = QTimer(self, singleShot=True, interval=_REBIN_MS)
        self._timer.timeout.connect(self._rebin)
        self.chart.pointed.connect(self._describe)
        self.chart.zoomed.connect(self._rebin_soon)

    def show_sides(
        self, sides: Sequence[Side], *, keep_zoom: bool, whole_range: bool = False
    ) -> None:
        self.sides, self._is_renewed = sides, self._view.renewing
        self._zoomed &= keep_zoom
        self._timer.stop()
        self._counter.drop()
        if not self._view.renewing:
            self.distribution, self._whole_range = None, whole_range
            self.chart.clear()
            self.note.set("")
        if sides:
            self._ask(self.chart.span() if self._zoomed else None, self._whole_range)

    def _rebin_soon(self) -> None:
        self._zoomed = True
        self._timer.start()

    def _rebin(self) -> None:
        if self.distribution:
            self._ask(self.chart.span(), False)

    def _ask(self, span: tuple[float, float] | None, whole_range: bool) -> None:
        arrays = tuple(side.array for side in self.sides)
        self._counter.send(
            Distribute(arrays, self._view.log_magnitude.isChecked(), span, whole_range)
        )

    def _take(self, distribution: Distribution) -> None:
        if distribution.exact or not (self._is_renewed and self.distribution):
            self.distribution = distribution
            self.draw()
        self._is_renewed &= not distribution.exact

    def draw(self) -> None:
        if self.distribution is None:
            return
        histograms = self.distribution.histograms
        edges, logarithmic = histograms[0].bins
        edges = np.log10(edges) if logarithmic else edges
        log_counts = self._view.log_counts.isChecked()
        top = max(*(float(each.counts.max()) for each in histograms), 1.0)
        floor, top = (_LOG_FLOOR, math.log10(top) + 0.2) if log_counts else (0.0, 1.06 * top)
        self.chart.clear()
        if not self._zoomed:
            name = "B − A" if self.sides[0].is_difference else "value"
            span = float(edges[0]), float(edges[-1])
            self.chart.set_axis(
                0, f"|{name}|" if logarithmic else name, span, logarithmic=logarithmic
            )
        self.chart.set_axis(1, "", (floor, top), logarithmic=log_counts)
        for side, each in zip(self.sides, histograms, strict=True):
            heights = (
                np.log10(np.maximum(each.counts, 10**_LOG_FLOOR)) if log_counts else each.counts
            )
            name = side.title if len(self.sides) > 1 else ""
            self.chart.add_steps(edges, heights, floor, _COLOURS.get(side.title, "accent"), name)
        self._describe(None)

    def _describe(self, x: float | None) -> None:
        """The bin under the pointer, or else what the bins leave out."""
        if self.distribution is None:
            return
        histograms, exact = self.distribution
        edges, logarithmic = histograms[0].bins
        at = (
            -1
            if x is None
            else int((np.log10(edges) if logarithmic else edges).searchsorted(x)) - 1
        )
        if not exact:
            self.note.set("≈ From a sample")
            return
        head, told = "Exact counts", [_outside(each) for each in histograms]
        if 0 <= at < edges.size - 1:
            head = f"{text.exact(float(edges[at]))} up to {text.exact(float(edges[at + 1]))}"
            told = [text.counted(int(each.counts[at]), "value") for each in histograms]
        sides = (
            f"{s.title} {part}".strip() for s, part in zip(self.sides, told, strict=True) if part
        )
        self.note.set(" · ".join([head, *sides]))


def _outside(histogram: Histogram) -> str:
    left_out = "zero or not finite" if histogram.bins.logarithmic else "not finite"
    counts = (
        (histogram.below, "below"),
        (histogram.above, "above"),
        (histogram.left_out, left_out),
    )
    return ", ".join(f"{count:,} {what}" for count, what in counts if count)


class DistributionView(View):
    TITLE = "Distribution"
    HAS_LAYOUT = False

    def build(self) -> None:
        self.log_counts = QCheckBox("Log counts")
        self.log_magnitude = QCheckBox("Log magnitude")
        self.charts = [Histograms(self) for _ in self.session.sources]
        whole, bulk = button("Whole range", self.show_whole_range), button("Bulk", self._start_over)
        whole.setToolTip("From the minimum to the maximum")
        bulk.setToolTip("Where nearly all of the values lie")
        footer = row(self.log_counts, self.log_magnitude, None, bulk, whole, margins=(12, 4, 8, 4))
        column(self.content, row(*self.charts, margins=(0, 0, 0, 0)), footer).setStretch(0, 1)
        self.setFocusProxy(self.charts[0].chart)
        self.log_magnitude.toggled.connect(self._start_over)
        for each in self.charts:
            self.log_counts.toggled.connect(each.draw)

    def clear(self) -> None:
        for each in self.charts:
            each.show_sides((), keep_zoom=True)

    def fill(self, same_tensor: bool, *, whole_range: bool = False) -> None:
        for each, is_difference in zip(self.charts, (False, True), strict=False):
            own = [side for side in self.sliced if side.is_difference == is_difference]
            each.setVisible(bool(own))
            each.show_sides(own, keep_zoom=same_tensor, whole_range=whole_range)

    def zoom(self, factor: float | None) -> None:
        if factor is None:
            self._start_over()
        for each in self.charts if factor else ():
            each.chart.zoom(factor or 1.0)

    def show_whole_range(self) -> None:
        self.fill(same_tensor=False, whole_range=True)

    def _start_over(self) -> None:
        self.fill(same_tensor=False)
