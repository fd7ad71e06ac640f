"""The requests behind the page of several models."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tensorloupe.api.feeds import have_steps
from tensorloupe.api.surveys import lined_up
from tensorloupe.comparison.pairs.importance import Importance
from tensorloupe.engine.job import Job
from tensorloupe.kinship.pipeline import survey
from tensorloupe.storage.source import Source
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.requests.far import reach_all
from tensorloupe_app.gui.sheets.costs import cost_of_all
from tensorloupe_app.gui.sheets.kin import KinSheet


@dataclass(frozen=True, eq=False)
class HaveSteps(Request):
    activity = "opening"
    sources: tuple[Source, ...]

    def run(self, job: Job) -> Iterator[bool]:
        reach_all(self.sources)
        yield have_steps(self.sources)


@dataclass(frozen=True, eq=False)
class Relate(Request):
    """Answers with the `KinSheet`, or with the bytes that it would have to fetch and may not."""

    activity = "surveying"
    background = True
    sources: tuple[Source, ...]
    imatrix: Path | None
    may_fetch: bool

    def run(self, job: Job) -> Iterator[KinSheet | int]:
        importance = Importance(self.imatrix) if self.imatrix else None
        with lined_up(self.sources[0], self.sources[1:]) as (base, others):
            cost = cost_of_all([base, *(each for each in others if isinstance(each, Snapshot))])
            if cost and not self.may_fetch:
                yield cost
            else:
                yield KinSheet(survey(base, others, importance, job))
