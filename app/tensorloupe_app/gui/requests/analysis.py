"""The request behind the Spectrum view."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tensorloupe.engine.job import Job
from tensorloupe.measure.analysis.figures import Analysis
from tensorloupe.measure.analysis.lines import as_matrix
from tensorloupe.measure.analysis.low_rank import ChangeRank, change_rank, change_rank_work
from tensorloupe.measure.analysis.passes import analyze, work_of
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.sheets.sheet import Side


class Analyses(NamedTuple):
    by_title: dict[str, Analysis]
    change: ChangeRank | None = None
    complete: bool = False


@dataclass(frozen=True, eq=False)
class Analyze(Request):
    """Answers with growing `Analyses`. B − A and its rank come first."""

    activity = "analysing"
    sides: tuple[Side, ...]

    def run(self, job: Job) -> Iterator[Analyses]:
        job.total = sum(work_of(side.array) for side in self.sides)
        a = b = None
        if self.sides[-1].is_difference:
            a, b = (as_matrix(side.array) for side in self.sides[:2])
            job.total += 0 if a is None else change_rank_work(a)
        found = Analyses({})
        for side in sorted(self.sides, key=lambda side: not side.is_difference):
            analysis = analyze(side.array, None, job)
            found = found._replace(by_title={**found.by_title, side.title: analysis})
            yield found
            norm = analysis.spectrum.spectral_norm if analysis.spectrum else 0
            if side.is_difference and norm and a is not None and b is not None:
                found = found._replace(change=change_rank(a, b, norm, job))
                yield found
        yield found._replace(complete=True)
