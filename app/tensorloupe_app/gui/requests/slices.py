"""Requests about the part of a tensor that is shown: its figures, and the norms of its lines."""

from collections.abc import Iterator
from dataclasses import dataclass

from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_fold
from tensorloupe.measure.analysis.lines import line_norms
from tensorloupe.measure.difference.fold import DifferenceFold
from tensorloupe.measure.statistics.summary import summarize
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.views import View
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.sheets import facts
from tensorloupe_app.gui.sheets.cells import Cell
from tensorloupe_app.gui.sheets.subject import Group


@dataclass(frozen=True, eq=False)
class MeasureSlice(Request):
    """Answers with its facts, which lead to the tensor's own indices."""

    activity = "measuring"
    group: Group
    typed: str

    def run(self, job: Job) -> Iterator[list[facts.Fact]]:
        first, *others = arrays = [plane.sliced for plane in self.group.planes]
        if len(arrays) > 2:
            found = facts.difference_facts(
                run_fold(DifferenceFold(first, others[0]), job), first.shape
            )
        else:
            _, *rest = facts.statistics_facts(first, summarize(first, job), None)
            found = iter(rest)
        shape = facts.Fact("shape", Cell(text.shape(first.shape)))
        yield [facts.Fact(f"The slice [{self.typed}]"), shape, *(_placed(f, first) for f in found)]


def _placed(fact: facts.Fact, view: View) -> facts.Fact:
    return (
        fact._replace(target=view.to_base(fact.target)) if isinstance(fact.target, tuple) else fact
    )


@dataclass(frozen=True, eq=False)
class NormLines(Request):
    """Answers, for each side, with the norms of its rows and of its columns, in some unit."""

    background = True
    group: Group
    units: tuple[float, ...]
    """For each side, about the size of its values, so that no square overflows."""

    def run(self, job: Job) -> Iterator[list[list[Array]]]:
        sides = zip(self.group.planes, self.units, strict=False)
        yield [line_norms(plane.matrix, unit or 1.0, job) for plane, unit in sides]
