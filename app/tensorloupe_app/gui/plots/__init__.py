"""Widgets that draw what they are given, and know nothing of sessions or requests."""

from typing import TYPE_CHECKING

# numba and pyqtgraph both import it, each on a thread of its own and starting from another module.
# Those two imports can wait for each other, and Python then fails one of them.
import colorama  # noqa: F401

if TYPE_CHECKING:
    from tensorloupe_app.gui.plots.chart import Chart


def new_chart(name: str, *, zoom_y: bool = False, keeps_zoom: bool = False) -> "Chart":
    """Importing pyqtgraph is a third of the window's start, so that waits for the first chart.

    It must happen on the GUI thread. PySide lists its classes in a table that this thread reads
    without a lock, and crashes if another adds to it just then.
    """
    from tensorloupe_app.gui.plots.chart import Chart

    return Chart(name, zoom_y=zoom_y, keeps_zoom=keeps_zoom)
