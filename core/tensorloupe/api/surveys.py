"""`survey`, and its result."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from os import PathLike
from typing import Any

from tensorloupe.api.moments import of_one_step
from tensorloupe.api.sources import SourceLike, opened, source_of
from tensorloupe.comparison.pairs.importance import Importance
from tensorloupe.engine.job import Job
from tensorloupe.kinship import pipeline
from tensorloupe.kinship.pipeline import MOST_MODELS, Unopened
from tensorloupe.kinship.result import Survey
from tensorloupe.report.json.survey import survey_document
from tensorloupe.report.view.survey import headline
from tensorloupe.system.errors import Error, Unavailable
from tensorloupe.system.paths import path_of
from tensorloupe.tensor import text
from tensorloupe.tensor.snapshot import Snapshot


class SurveyResult:
    def __init__(self, result: Survey) -> None:
        self._survey = result

    def to_dict(self) -> dict[str, Any]:
        """The JSON of `tensorloupe survey`."""
        return survey_document(self._survey)

    def __repr__(self) -> str:
        return f"<{text.printable(headline(self._survey))}>"


def survey(
    base: SourceLike, *others: SourceLike, imatrix: str | PathLike[str] | None = None
) -> SurveyResult:
    """How several models relate to a base, and to each other.

    One that cannot be read is listed with the reason. `imatrix` is llama.cpp's importance matrix.
    """
    importance = None if imatrix is None else Importance(path_of(imatrix))
    with lined_up(base, others) as (first, rest):
        return SurveyResult(pipeline.survey(first, rest, importance, Job()))


@contextmanager
def lined_up(
    base: SourceLike, others: Sequence[SourceLike]
) -> Iterator[tuple[Snapshot, list[Snapshot | Unopened]]]:
    if not 1 <= len(others) < MOST_MODELS:
        raise Error(f"A survey takes a base, and from 1 to {MOST_MODELS - 1} other models.")
    with ExitStack() as stack:
        found: list[Snapshot | Unopened] = [stack.enter_context(opened(base))]
        for other in others:
            try:
                found.append(stack.enter_context(opened(other)))
            except Unavailable:
                raise
            except Error as error:
                found.append(Unopened(str(source_of(other)), str(error)))
        moving = [each for each in found if isinstance(each, Snapshot)]
        still = iter(stack.enter_context(of_one_step(moving)))
        yield next(still), [next(still) if isinstance(s, Snapshot) else s for s in found[1:]]
