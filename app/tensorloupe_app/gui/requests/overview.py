"""The request behind the whole-model map."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.report.view import ramps
from tensorloupe.report.view.scales import FigureScale, Measure
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit.theme import Theme
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.sheets.grids import Grid, Legend, Shaded
from tensorloupe_app.gui.sheets.sheet import Sheet


class Shading(NamedTuple):
    grids: list[Shaded]
    legend: Legend


@dataclass(frozen=True, eq=False)
class Shade(Request):
    """Answers with the `Shading` of a sheet's grids by one measure."""

    sheet: Sheet
    measure: Measure
    lit: Array
    """The rows that are not dimmed."""
    theme: Theme

    def run(self, job: Job) -> Iterator[Shading]:
        sheet = self.sheet
        values, marks = sheet.figure(self.measure.figure).copy(), sheet.marks()
        scale = FigureScale.fitting(values[(marks == 0) & self.lit], self.measure)
        shares, legend = scale.shares(values), Legend.of(scale, self.theme, sheet.MARKS)
        # A shared cell shows a tensor that is lit, then the gravest mark, then the largest.
        sizes = np.abs(shares - 0.5) if self.measure.signed else shares
        ranks = 100 * self.lit + 2 * np.where(
            (marks > 0) & (marks <= sheet.QUIET_MARKS), -marks, marks
        )
        scores = ranks + np.nan_to_num(sizes, nan=-0.1).clip(-0.1, 1)
        grids = [self._shaded(grid, scores, shares, marks, legend.stops) for grid in sheet.grids]
        yield Shading(grids, legend)

    def _shaded(
        self, grid: Grid, scores: Array, shares: Array, marks: Array, stops: tuple[str, ...]
    ) -> Shaded:
        theme, leaders = self.theme, grid.leaders(scores)
        own = np.where(leaders >= 0, marks[leaders], 0)
        rgba = ramps.shade(shares[leaders], stops)
        rgba[np.isnan(shares[leaders])] = ramps.rgba(theme.window)
        for number, mark in enumerate(self.sheet.MARKS, 1):
            rgba[own == number] = ramps.rgba(getattr(theme, mark.colour))
        base, dimmed = ramps.rgba(theme.base), ~self.lit[leaders]
        rgba[dimmed] = (0.15 * rgba[dimmed] + 0.85 * base).round()
        rgba[leaders < 0] = base
        return Shaded(grid, leaders, rgba, own)
