"""The request behind the curves: which tensors get one, and their figures."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.report.view.scales import Measure
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import gravest_first
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.sheets.timeline import Timeline

_OFFERED = 4


class Traces(NamedTuple):
    timeline: Timeline
    measure: Measure
    rows: list[int]
    values: Array
    bad: Array
    """Where a tensor holds NaN or Inf, as rows by steps."""


@dataclass(frozen=True, eq=False)
class Trace(Request):
    """Answers with the `Traces` of the wanted rows, or else of the most notable ones in view."""

    timeline: Timeline
    measure: Measure
    wanted: list[int]
    in_view: Array

    def run(self, job: Job) -> Iterator[Traces]:
        timeline, rows = self.timeline, self.wanted or self._notable()
        at = np.array(rows, int)
        values, bad = timeline.values(self.measure.figure, at), timeline.values("bad", at) > 0
        yield Traces(timeline, self.measure, rows, values, bad)

    def _notable(self) -> list[int]:
        """Those that lead a warning or worse, then those whose norm has moved most."""
        timeline, rows = self.timeline, np.flatnonzero(self.in_view)
        row_of = {timeline.names[row]: row for row in rows.tolist()}
        grave = (f for f in gravest_first(timeline.history.findings) if f.severity != "info")
        named = [row_of[f.tensors[0]] for f in grave if f.tensors and f.tensors[0] in row_of]
        norms = timeline.values("l2_norm", rows, slice(None, None, len(timeline.steps) // 64 + 1))
        norms[norms == 0] = np.nan
        spread = np.log(np.fmax.reduce(norms, axis=1)) - np.log(np.fmin.reduce(norms, axis=1))
        is_offset = timeline.regimes[rows] == "offset"  # Every bias grows out of nothing.
        order = np.lexsort((-spread, is_offset, ~timeline.is_learned[rows]))
        moved = rows[order[:_OFFERED]].tolist()
        return list(dict.fromkeys([*named, *moved]))[:_OFFERED]
