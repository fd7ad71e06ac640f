"""A finished picture, as the worker hands it to the canvas."""

from dataclasses import dataclass
from typing import NamedTuple

from tensorloupe.measure.pictures import Frame, Picture
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.plots.colours import Ring
from tensorloupe_app.gui.sheets.grids import Legend


class Scale(NamedTuple):
    limit: float = 0.0
    ends: tuple[float, ...] = ()
    """A line's least and greatest finite value, if it has any."""

    def covering(self, other: "Scale") -> "Scale":
        ends = self.ends + other.ends
        return Scale(max(self.limit, other.limit), (min(ends), max(ends)) if ends else ())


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
    is_signed: bool = True
    """If not, its scale runs from zero."""


@dataclass(frozen=True, eq=False)
class Painting:
    frame: Frame
    panes: tuple[Pane, ...]
    needs: Scale
    """What its values alone call for."""
    beside: Scale
    """What the other side of a pair of unequal shapes called for, which it covers too."""

    @property
    def exact(self) -> bool:
        return self.panes[0].picture.exact

    def cells_per_pixel(self, axis: int) -> float:
        span = self.frame[axis]
        return (span.stop - span.start) / int(self.panes[0].rgba.shape[axis])


class StepShading(NamedTuple):
    painting: Painting
    marks: Array
    """For each pixel, 0 or the number of one of the legend's marks."""
    legend: Legend
