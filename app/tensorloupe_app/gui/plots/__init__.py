"""Widgets that draw what they are given, and know nothing of sessions or requests."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensorloupe_app.gui.plots.chart import Chart


def new_chart(name: str, *, zoom_y: bool = False, keeps_zoom: bool = False) -> "Chart":
    """Importing pyqtgraph is a third of the window's start, so that waits until a chart is near."""
    from tensorloupe_app.gui.plots.chart import Chart

    return Chart(name, zoom_y=zoom_y, keeps_zoom=keeps_zoom)
