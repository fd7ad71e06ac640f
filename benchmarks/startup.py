"""`ls` as a whole process."""

from collections.abc import Iterator
from functools import partial

from benchmarks.models import SINGLES
from benchmarks.processes import PYTHON, TENSORLOUPE, run
from benchmarks.table import Row, slower
from benchmarks.timing import best_times


def rows() -> Iterator[Row]:
    for model in SINGLES:
        listing = partial(run, *TENSORLOUPE, "ls", model.path())
        ours, floor = best_times(listing, partial(run, *PYTHON, "-c", "import numpy"), rounds=10)
        yield slower(f"`ls`, {model.label}", ours, "`import numpy`", floor, at_most=3)
