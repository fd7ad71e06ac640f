"""The requests behind the views of heads, experts, channels and depth."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tensorloupe.anatomy.divisions.division import By
from tensorloupe.engine.job import Job
from tensorloupe.report.view import ramps
from tensorloupe.report.view.division_maps import (
    NOT_FINITE,
    ZERO,
    DivisionMaps,
    Panel,
    narrowed,
)
from tensorloupe.report.view.marks import IDENTICAL, Mark
from tensorloupe.report.view.scales import FigureScale, Measure
from tensorloupe.report.view.wholes import Wholes
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit.theme import Theme
from tensorloupe_app.gui.plots.depth_plot import Curve
from tensorloupe_app.gui.plots.division_map import Tile
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.sheets.grids import Grid, Legend
from tensorloupe_app.gui.sheets.sheet import Sheet
from tensorloupe_app.gui.sheets.survey import Survey

_BATCH_SECONDS = 0.25
_DEAD, _BROKEN = Mark("0", "warning", "all zero"), Mark("!", "nan", "NaN or Inf")
_OUTLIER = 2.0
"""A channel is named if in some layer it is so many times the median."""
_NAMED = 6
_MOST_CURVES = 14


@dataclass(frozen=True, eq=False)
class Study(Request):
    """Answers with the sheet's `Survey`."""

    background = True
    sheet: Sheet
    heads: int

    def run(self, job: Job) -> Iterator[Survey]:
        if self.sheet.IS_MODEL:
            yield Survey(self.sheet, self.heads, job)


@dataclass(frozen=True, eq=False)
class LayOut(Request):
    """Answers with `DivisionMaps` that have no figures yet."""

    background = True
    survey: Survey
    by: By

    def run(self, job: Job) -> Iterator[DivisionMaps]:
        yield DivisionMaps(self.by, self.survey.plans[self.by], job)


@dataclass(frozen=True, eq=False)
class Divide(Request):
    """Fills one group of the maps, and answers now and then with a copy of its panels."""

    activity = "measuring"
    background = True
    wholes: Wholes
    maps: DivisionMaps
    group: str

    def run(self, job: Job) -> Iterator[list[Panel]]:
        panels, due = self.maps.groups[self.group], time.monotonic()
        fresh = []
        for divided in self.wholes.measured(self.maps.unmeasured(self.group, job), job):
            fresh.append(divided)
            if time.monotonic() > due:
                self.maps.take(fresh)
                yield [panel.copy() for panel in panels]
                fresh, due = [], time.monotonic() + _BATCH_SECONDS
        self.maps.take(fresh)
        yield [panel.copy() for panel in panels]


@dataclass(frozen=True, eq=False)
class ShadeDivisions(Request):
    """Answers with a `Tile` for each panel. A pair's share a scale, and so do given ends."""

    panels: Sequence[Panel]
    by: By
    measure: Measure
    ends: tuple[float, float] | None
    most: int
    """Of the columns that there is room for in all."""
    theme: Theme

    def run(self, job: Job) -> Iterator[list[Tile]]:
        figures = [panel.figures[self.measure.figure] for panel in self.panels]
        shared = np.concatenate([each.ravel() for each in figures])
        total = sum(each.shape[1] for each in figures)
        yield [
            self._tile(panel, own, shared if self.measure.is_share else own, total)
            for panel, own in zip(self.panels, figures, strict=True)
        ]

    def _tile(self, panel: Panel, figures: Array, basis: Array, total: int) -> Tile:
        scale = FigureScale.fitting(basis, self.measure)
        if self.ends:
            scale = FigureScale.between(self.ends, self.measure)
        elif self.by == "channel" and scale.high:  # Here the outliers are the point.
            scale = scale._replace(high=float(np.nanmax(basis)), saturates=False)
        elif not self.measure.is_share and scale.low < scale.high < 2 * scale.low:
            scale = FigureScale.between((scale.low, scale.high), self.measure)
        most = max(self.most * figures.shape[1] // total, 1)
        (values, step), (states, _) = narrowed(figures, most), narrowed(panel.states, most)
        is_pair = "rel_l2" in panel.figures
        if is_pair:  # A cell is unchanged only if all that share it are.
            states = np.where((states == ZERO) & (values > 0), 0, states)
        marks = (IDENTICAL if is_pair else _DEAD, _BROKEN)
        legend = Legend.of(scale, self.theme, marks)
        rgba = ramps.shade(scale.shares(values), legend.stops)
        rgba[np.isnan(values)] = ramps.rgba(self.theme.window)
        signs = np.select([states == ZERO, states == NOT_FINITE], [1, 2])
        for number, mark in enumerate(marks, 1):
            rgba[signs == number] = ramps.rgba(getattr(self.theme, mark.colour))
        named = _outliers(figures) if self.by == "channel" else []
        known = np.nan_to_num(figures).ravel()
        first = np.argpartition(-known, min(_NAMED, known.size - 1))[:_NAMED]
        largest = [divmod(at, figures.shape[1]) for at in first.tolist() if known[at] > 0]
        return Tile(panel.title, panel.layers, figures, step, rgba, signs, legend, named, largest)


def _outliers(figures: Array) -> list[int]:
    """The furthest first."""
    known = np.nan_to_num(figures)
    with np.errstate(all="ignore"):
        ratios = np.nan_to_num(known / np.median(known, axis=1, keepdims=True), posinf=0).max(0)
    return [at for at in np.argsort(-ratios)[:_NAMED].tolist() if ratios[at] >= _OUTLIER]


@dataclass(frozen=True, eq=False)
class TraceDepth(Request):
    """Answers with a `Curve` for one role, or for each that is a matrix."""

    sheet: Sheet
    grid: Grid
    measure: Measure
    role: int | None

    def run(self, job: Job) -> Iterator[list[Curve]]:
        values, arrays = self.sheet.figure(self.measure.figure).copy(), self.sheet.arrays
        leaders = self.grid.leaders(np.abs(values))
        figures = np.where(leaders >= 0, values[leaders], np.nan)
        every = range(len(self.grid.roles))
        shapes = (arrays[leaders[:, at].max()].shape for at in every)
        # A causal mask has four axes, of which the first two have length 1.
        matrices = [at for at, shape in enumerate(shapes) if shape[1:] and shape[:2] != (1, 1)]
        roles = list(matrices or every)[:_MOST_CURVES] if self.role is None else [self.role]
        styles = {at: style for style, at in enumerate(dict.fromkeys([*matrices, *every]))}
        yield [
            Curve(self.grid.roles[at], figures[:, at], leaders[:, at], styles[at]) for at in roles
        ]
