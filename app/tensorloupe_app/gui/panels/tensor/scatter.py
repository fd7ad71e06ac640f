"""The view of B against A, value by value."""

import numpy as np

from tensorloupe_app.gui.kit.widgets import Line, column, row
from tensorloupe_app.gui.panels.tensor.view import View
from tensorloupe_app.gui.plots import new_chart
from tensorloupe_app.gui.requests.charts import Points, Scatter


class ScatterView(View):
    TITLE = "B against A"
    FOR_PAIRS_ONLY = True
    READS_ALL = HAS_LAYOUT = False

    def build(self) -> None:
        self.chart = new_chart("B against A", zoom_y=True, keeps_zoom=True)
        self.note = Line("muted")
        column(self.content, self.chart, row(self.note)).setStretch(0, 1)
        self.setFocusProxy(self.chart)
        self._sampler = self.channel()
        self._sampler.answered.connect(self._draw)

    def clear(self) -> None:
        self.chart.clear()
        self.chart.forget_zoom()
        self.note.set("")

    def fill(self, same_tensor: bool) -> None:
        a, b, _ = self.sliced
        self._sampler.send(Scatter(a.array, b.array))

    def zoom(self, factor: float | None) -> None:
        if factor:
            self.chart.zoom(factor)
        else:
            self.chart.forget_zoom()
            self.fill(same_tensor=True)

    def _draw(self, points: Points) -> None:
        a, b, exact = points
        if not a.size:
            self.say("No position here is finite on both sides.")
            return
        self.chart.clear()
        for axis, (title, values) in enumerate((("A", a), ("B", b))):
            low, high = float(values.min()), float(values.max())
            margin = high / 30 - low / 30
            self.chart.set_axis(
                axis, title, (max(low - margin, -1.7e308), min(high + margin, 1.7e308))
            )
        ends = np.array([a.min(), a.max()])
        self.chart.add_line(ends, ends, "muted")
        few = a.size < 500
        self.chart.add_points(a, b, "accent", size=6 if few else 3, alpha=200 if few else 90)
        which = f"All {a.size:,} finite values" if exact else f"≈ A sample of {a.size:,} values"
        self.note.set(f"{which}. On the line, B equals A.")
