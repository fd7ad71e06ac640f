"""A finished picture, as the worker hands it to the canvas."""

from dataclasses import dataclass

from tensorloupe.measure.pictures import Frame, Picture
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.plots.colours import Ring


@dataclass(frozen=True, eq=False)
class Pane:
    """One side's part."""

    picture: Picture
    rgba: Array
    limit: float
    """The colour scale runs from minus this to this."""
    span: tuple[float, float]
    """The least and the greatest finite value, for a line's axis."""
    rings: tuple[Ring, ...]
    numbers: tuple[str, ...]
    """Every cell's, row by row, if there are few enough to read."""


@dataclass(frozen=True, eq=False)
class Painting:
    frame: Frame
    panes: tuple[Pane, ...]

    @property
    def exact(self) -> bool:
        return self.panes[0].picture.exact

    def cells_per_pixel(self, axis: int) -> float:
        span = self.frame[axis]
        return (span.stop - span.start) / int(self.panes[0].rgba.shape[axis])
