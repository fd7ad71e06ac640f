"""The request behind the map of tensor by step."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.measure.pictures import Frame, Picture
from tensorloupe.report.view import ramps
from tensorloupe.report.view.scales import FigureScale, Measure, written
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit.theme import Theme
from tensorloupe_app.gui.plots import colours
from tensorloupe_app.gui.plots.painting import Painting, Pane, Scale, StepShading
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.sheets.grids import Legend
from tensorloupe_app.gui.sheets.timeline import INF, MARKS, PENDING, Timeline

_BLOCK_CELLS = 250_000
_MOST_NUMBERS = 1500
_MOST_RINGS = 200
_FADED = 0.4
_REACH = 1000
"""Times the median. Beyond it, an explosion would bleach the steps that led to it."""


@dataclass(frozen=True, eq=False)
class ShadeSteps(Request):
    """Answers with the `StepShading` of a frame. A pixel keeps its extreme and its worst mark."""

    timeline: Timeline
    measure: Measure
    rows: Array
    """The sheet's row in each of the map's."""
    frame: Frame
    theme: Theme

    def run(self, job: Job) -> Iterator[StepShading]:
        values, marks = self._reduced(job)
        down = self.frame.rows
        learned = self.timeline.is_learned[self.rows[down.start : down.stop]]
        learned = np.logical_and.reduceat(learned, np.arange(0, learned.size, down.step))
        basis = (marks == 0) & (learned[:, None] | ~learned.any())
        scale = FigureScale.fitting(values[basis], self.measure, _REACH)
        legend = Legend.of(scale, self.theme, self.timeline.legend)
        rgba = ramps.shade(scale.shares(values), legend.stops)
        rgba[np.isnan(values)] = ramps.rgba(self.theme.window)
        for number, mark in enumerate(MARKS, 1):
            rgba[marks == number] = ramps.rgba(getattr(self.theme, mark.colour))
        # Faded where they only go on, so that the step at which they begin stands out.
        goes_on = (marks[:, 1:] >= INF) & (marks[:, 1:] == marks[:, :-1])
        rgba[:, 1:][goes_on] = (
            rgba[:, 1:][goes_on] * _FADED + ramps.rgba(self.theme.base) * (1 - _FADED) + 0.5
        )
        numbers: tuple[str, ...] = ()
        if values.size == self.frame.cells <= _MOST_NUMBERS:
            plain = np.where(marks == 0, values, np.nan).reshape(-1).tolist()
            numbers = tuple(written(value, self.measure) for value in plain)
        picture = Picture(values, values, exact=True)
        pane = Pane(picture, rgba, scale.high, (0.0, 0.0), self._rings(marks), numbers)
        yield StepShading(Painting(self.frame, (pane,), Scale(), Scale()), marks, legend)

    def _reduced(self, job: Job) -> tuple[Array, Array]:
        down, across = self.frame
        columns = slice(across.start, across.stop)
        height = max(_BLOCK_CELLS // (down.step * len(self.timeline.steps)), 1) * down.step
        blocks = []
        for start in range(down.start, down.stop, height):
            job.check()
            rows = self.rows[start : min(start + height, down.stop)]
            values = self.timeline.values(self.measure.figure, rows, columns)
            extreme = self._pooled(np.fmax, values)
            if self.measure.signed:
                low = self._pooled(np.fmin, values)
                extreme = np.where(-low > extreme, low, extreme)
            marks = self.timeline.marks(self.measure, rows, columns)
            gravest = self._pooled(np.maximum, marks)
            has_figure = self._pooled(np.minimum, marks) == 0
            blocks.append((extreme, np.where(has_figure & (gravest <= PENDING), 0, gravest)))
        return np.concatenate([b[0] for b in blocks]), np.concatenate([b[1] for b in blocks])

    def _pooled(self, keep: np.ufunc, cells: Array) -> Array:
        for axis, span in enumerate(self.frame):
            if span.step > 1:
                cells = keep.reduceat(cells, np.arange(0, cells.shape[axis], span.step), axis)
        return cells

    def _rings(self, marks: Array) -> tuple[colours.Ring, ...]:
        down, across = self.frame
        rings = []
        for row, column, severity in self.timeline.origins:
            at = int(self.rows.searchsorted(row))
            is_seen = down.start <= at < down.stop and across.start <= column < across.stop
            if is_seen and self.rows[at] == row:
                y, x = (at - down.start) // down.step, (column - across.start) // across.step
                colour = MARKS[marks[y, x] - 1].colour if marks[y, x] >= INF else severity
                rings.append(colours.Ring(y, x, colour))
        return tuple(rings[:_MOST_RINGS])
