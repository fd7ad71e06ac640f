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

SCALINGS = ("one scale", "each role's scale", "rank in its role")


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
    scaling: str = SCALINGS[0]
    ends: tuple[float, float] | None = None

    def run(self, job: Job) -> Iterator[Shading]:
        sheet = self.sheet
        values, marks = sheet.figure(self.measure.figure).copy(), sheet.marks()
        scale = FigureScale.fitting(values[(marks == 0) & self.lit], self.measure)
        scale = FigureScale.between(self.ends, self.measure) if self.ends else scale
        shares, legend = scale.shares(values), Legend.of(scale, self.theme, sheet.MARKS)
        if self.scaling != SCALINGS[0]:
            shares = self._within_roles(np.where(marks == 0, values, np.nan))
            legend = Legend(self.theme.ramps.sequential, ("least", "most of its role"), sheet.MARKS)
        # A shared cell shows a tensor that is lit, then the gravest mark, then the largest.
        sizes = np.abs(shares - 0.5) if self.measure.signed else shares
        ranks = 100 * self.lit + 2 * np.where(
            (marks > 0) & (marks <= sheet.QUIET_MARKS), -marks, marks
        )
        scores = ranks + np.nan_to_num(sizes, nan=-0.1).clip(-0.1, 1)
        grids = [self._shaded(grid, scores, shares, marks, legend.stops) for grid in sheet.grids]
        yield Shading(grids, legend)

    def _within_roles(self, values: Array) -> Array:
        shares = np.full(values.size, np.nan)
        for grid in self.sheet.grids:
            roles = grid.cells % len(grid.roles)
            for role in range(len(grid.roles)):
                rows = grid.rows[(roles == role) & np.isfinite(values[grid.rows])]
                own = values[rows] / 2
                if self.scaling == SCALINGS[2]:
                    own = np.unique(own, return_inverse=True)[1]
                if rows.size:
                    shares[rows] = (own - own.min()) / np.ptp(own) if np.ptp(own) else 0.5
        return shares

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
        warned = np.zeros(leaders.size, bool)
        warned[grid.cells[self.sheet.finding_counts[grid.rows, 1] > 0]] = True
        is_marked = np.isin(own, [at for at, m in enumerate(self.sheet.MARKS, 1) if m.sign in "▲!"])
        return Shaded(grid, leaders, rgba, own, warned.reshape(leaders.shape) & ~is_marked)
