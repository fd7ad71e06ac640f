"""Measuring matched tensors, and giving each pair its status."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

from tensorloupe.comparison.naming import EMBEDDING
from tensorloupe.comparison.pairing import Match
from tensorloupe.comparison.tolerance import Tolerance, allows, bounds_of, resolve
from tensorloupe.engine.cache.origins import derived
from tensorloupe.engine.cache.recalling import Kind, recalled
from tensorloupe.engine.folds import run_folds
from tensorloupe.engine.job import Job
from tensorloupe.measure.cached import pack_difference, unpack_difference
from tensorloupe.measure.difference import Difference
from tensorloupe.measure.differencing import DifferenceFold, can_compare
from tensorloupe.measure.excess import ExcessFold
from tensorloupe.measure.row_changes import RowwiseDifferenceFold
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import is_numeric
from tensorloupe.tensor.errors import Error

Status: TypeAlias = Literal["identical", "rounding", "close", "changed", "incomparable"]

_CLUSTER_BATCH = 256


@dataclass(frozen=True, slots=True)
class Pair:
    match: Match
    status: Status
    difference: Difference | None
    """None if the pair is incomparable."""
    reason: str = ""
    """Why it is."""
    unreadable: bool = False

    @property
    def distance(self) -> float:
        """The relative change, or 0 where it is undefined."""
        return (self.difference.rel_l2 if self.difference else None) or 0.0


class _Outcome(NamedTuple):
    status: Status
    difference: Difference
    is_sure: bool = True
    """Not if the stored scales, which might have excused the difference, could not be read."""


_OUTCOME = Kind[_Outcome](
    "pair",
    lambda it: (it.status, pack_difference(it.difference)) if it.is_sure else None,
    lambda data: _Outcome(data[0], unpack_difference(data[1])),
)


def measure_pairs(
    matches: Sequence[Match], tolerance: Tolerance | str | None, job: Job
) -> Iterator[Pair]:
    """Each match, in order, as soon as it is measured or found in the cache."""
    fitting = [match for match in matches if can_compare(match.left, match.right)]
    outcomes = recalled(
        _OUTCOME,
        fitting,
        [m.origin and derived((tolerance, _is_embedding(m)), m.origin) for m in fitting],
        lambda wanted: _outcomes(wanted, tolerance, job),
        job,
        lambda match: match.right.size,
    )
    with closing(outcomes):
        for match in matches:
            if not can_compare(match.left, match.right):
                yield Pair(match, "incomparable", None, _mismatch(match))
            elif isinstance(outcome := next(outcomes), Error):
                yield Pair(match, "incomparable", None, str(outcome), unreadable=True)
            else:
                yield Pair(match, outcome.status, outcome.difference)


def _outcomes(
    matches: Sequence[Match], tolerance: Tolerance | str | None, job: Job
) -> Iterator[_Outcome | Error]:
    def allowed(match: Match) -> Tolerance | None:
        return (
            None if tolerance is None else resolve(tolerance, match.left.dtype, match.right.dtype)
        )

    def fold(match: Match) -> DifferenceFold:
        limits = allowed(match)
        kind = RowwiseDifferenceFold if _is_embedding(match) else DifferenceFold
        return kind(match.left, match.right, bounds_of(limits) if limits else None, match.in_onnx)

    def judged() -> Iterator[tuple[Match, _Outcome | Error, ExcessFold | None]]:
        results = run_folds((fold(match) for match in matches), job)
        for match, result in zip(matches, results, strict=True):
            if isinstance(result, Error):
                yield match, result, None
            else:
                outcome = _Outcome(_status(match, result, allowed(match)), result)
                yield match, outcome, _excess_fold(match, outcome)

    for first in (rest := judged()):
        # One tensor at a time would leave most of a cluster idle.
        batch = [first, *islice(rest, _CLUSTER_BATCH - 1 if first[2] and job.cluster else 0)]
        folds = [doubt for _, _, doubt in batch if doubt]
        job.total += sum(doubt.arrays[0].size for doubt in folds)
        excesses = run_folds(folds, job)
        for match, outcome, doubt in batch:
            if doubt and match.allowance and not isinstance(outcome, Error):
                if isinstance(excess := next(excesses), Error):
                    outcome = outcome._replace(is_sure=False)
                elif excess.is_within(match.allowance):
                    outcome = outcome._replace(status="rounding")
            yield outcome


def _is_embedding(match: Match) -> bool:
    is_matrix = len(match.left.shape) == 2 and is_numeric(match.left.dtype)
    return (
        is_matrix and match.left.shape[0] > match.left.shape[1] and bool(EMBEDDING.search(match.a))
    )


def _excess_fold(match: Match, outcome: _Outcome) -> ExcessFold | None:
    """If the stored scales, or a transform's arithmetic, might explain every difference."""
    found = outcome.difference
    if match.allowance is None or outcome.status not in ("changed", "close"):
        return None
    non_finite = found.new_nan.total + found.new_inf.total + found.mended.total
    # Quantizers give a tensor of zeros a scale of 1, which would excuse anything.
    if non_finite or not (found.norm_a and found.norm_b):
        return None
    return ExcessFold(match.left, match.right, match.allowance.steps)


def _status(match: Match, difference: Difference, tolerance: Tolerance | None) -> Status:
    if not difference.changed.total:
        return "identical" if len(set(match.types)) == 1 else "rounding"
    if difference.new_nan.total or difference.new_inf.total:
        return "changed"  # Neither an overflowing cast nor a share of outliers excuses these.
    if difference.casts and not difference.mended.total:
        return "rounding"
    if tolerance and allows(tolerance, difference.outside.total, difference.size):
        return "close"
    return "changed"


def _mismatch(match: Match) -> str:
    a, b = match.left, match.right
    if a.shape != b.shape:
        return f"Its shape is {text.shape(a.shape)} in A and {text.shape(b.shape)} in B."
    return "Its type is {} in A and {} in B.".format(*match.types)
