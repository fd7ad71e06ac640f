"""The request for a block's labels."""

from collections.abc import Iterator
from dataclasses import dataclass

from tensorloupe.engine.job import Job
from tensorloupe.tensor.labels import AxisLabels
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.sheets.subject import Legend

_MOST_VALUES = 2**25
"""A block is headed by positions if the labels of an axis have more numbers than this."""


@dataclass(frozen=True, eq=False)
class ReadLabels(Request):
    """Answers with the `Legend` of each axis."""

    activity = "reading"
    axes: tuple[AxisLabels, ...]

    def run(self, job: Job) -> Iterator[dict[AxisLabels, Legend]]:
        legends = {}
        for axis in self.axes:
            job.check()
            if 0 < axis.values.size <= _MOST_VALUES:
                rows = axis.values.values()
                ends = zip(rows.min(axis=0).tolist(), rows.max(axis=0).tolist(), strict=True)
                widest = tuple(max(pair, key=lambda end: len(str(end))) for pair in ends)
                legends[axis] = Legend(axis.names, rows, widest)
        yield legends
