"""Measuring matched tensors, and giving each pair its status."""

import math
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import compress
from typing import Any, Literal, NamedTuple, TypeAlias, cast

from tensorloupe.anatomy.names.reading import is_embedding
from tensorloupe.anatomy.weight import Allowance
from tensorloupe.comparison.pairs.pairing import Match
from tensorloupe.comparison.pairs.rounding import (
    Rounding,
    rounding_of,
    stored_allowances,
    with_casts,
)
from tensorloupe.comparison.pairs.tolerance import Tolerance, allows, bounds_of, resolve
from tensorloupe.engine.cache.origins import Origin, derived
from tensorloupe.engine.cache.recall import Kind, recalled
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_folds
from tensorloupe.measure.batches import Measure, in_batches
from tensorloupe.measure.difference.excess import Excess, ExcessFold
from tensorloupe.measure.difference.figures import Difference
from tensorloupe.measure.difference.fold import (
    DifferenceFold,
    can_compare,
    differences_in,
    joined_differences,
)
from tensorloupe.measure.difference.row_changes import RowwiseDifferenceFold
from tensorloupe.measure.difference.with_excess import WithExcess
from tensorloupe.measure.packing import pack_difference, unpack_difference
from tensorloupe.system.errors import Error
from tensorloupe.system.records import record
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import is_numeric

Status: TypeAlias = Literal["identical", "rounding", "close", "changed", "incomparable"]

_BATCH_PAIRS, _BATCH_VALUES = 256, 64 * 1024 * 1024
"""The most that wait to be held against their steps together."""
_NO_ROUNDING = Rounding()
_CLEAR = 1.2
"""Rounding alone can make a distance of this many times the usual."""


@record("match", "status", "difference", "rounding")
class Pair:
    match: Match
    status: Status
    difference: Difference | None
    """None if the pair is incomparable."""
    reason: str = ""
    """Why it is."""
    unreadable: bool = False
    rounding: Rounding = _NO_ROUNDING
    overruled: bool = False
    """Whether it is `changed` only because the user's tolerance is tighter than its rounding."""

    @property
    def is_open(self) -> bool:
        """Whether it is incomparable for a reason that leaves open if the weights are the same."""
        return self.unreadable or bool(self.match.obstacle)

    @property
    def movement(self) -> float | None:
        """‖b − a‖ less what quantization adds to it as a rule; exact where there is none.

        None if it changed, but by too little beside that to be measured.
        """
        if self.difference is None or self.status in ("identical", "rounding") or self.overruled:
            return 0.0
        distance, usual = self.difference.l2_distance, self.rounding.usual
        if not usual:
            return distance
        return (
            distance * math.sqrt(1 - (usual / distance) ** 2) if distance > _CLEAR * usual else None
        )

    @property
    def beyond_rounding(self) -> float | None:
        """The movement as a share of A's norm, where both are known."""
        d, movement = self.difference, self.movement
        if d is None or movement is None or (share := d.rel_l2) is None:
            return None
        return share * (movement / d.l2_distance if self.rounding.usual else bool(movement))

    @property
    def could_hide(self) -> float:
        """The largest relative change that its rounding may have covered."""
        hidden = self.rounding.hidden
        return hidden / self.difference.norm_a if hidden and self.difference else 0.0

    @property
    def distance(self) -> float:
        """The relative change, or 0 where it is undefined."""
        return (self.difference.rel_l2 if self.difference else None) or 0.0


class _Outcome(NamedTuple):
    status: Status
    difference: Difference
    rounding: Rounding = _NO_ROUNDING
    is_sure: bool = True
    """Not if the stored scales, which might have excused the difference, could not be read."""
    excess: Excess | None = None
    """Under the match's own allowances, if the first pass took it along."""


def _pack(it: _Outcome) -> object:
    rounding = () if it.rounding is _NO_ROUNDING else it.rounding
    return (it.status, pack_difference(it.difference), *rounding) if it.is_sure else None


def _unpack(data: Any) -> _Outcome:
    rounding = Rounding(*data[2:]) if len(data) > 2 else _NO_ROUNDING
    return _Outcome(cast(Status, sys.intern(data[0])), unpack_difference(data[1]), rounding)


_OUTCOME = Kind("pair", _pack, _unpack)


def measure_pairs(
    matches: Sequence[Match], tolerance: Tolerance | str | None, job: Job
) -> Generator[Pair, None, None]:
    """Each match, in order, as soon as it is measured or found in the cache."""
    fits = list(map(is_measurable, matches))
    fitting = list(compress(matches, fits))
    outcomes = recalled(
        _OUTCOME,
        fitting,
        [match.origin and _origin(match, tolerance) for match in fitting],
        lambda wanted: _outcomes(wanted, tolerance, job),
        job,
        lambda match: match.right.size,
    )
    with closing(outcomes):
        for match, is_fitting in zip(matches, fits, strict=True):
            if not is_fitting:
                yield Pair(match, "incomparable", None, match.obstacle or _mismatch(match))
            elif isinstance(outcome := next(outcomes), Error):
                yield Pair(match, "incomparable", None, str(outcome), unreadable=True)
            elif outcome.rounding is _NO_ROUNDING:  # A third sooner than with it.
                yield Pair(match, outcome.status, outcome.difference)
            else:
                yield Pair(match, outcome.status, outcome.difference, rounding=outcome.rounding)


def _origin(match: Match, tolerance: Tolerance | str | None) -> Origin | None:
    how = tolerance, _is_embedding(match)
    return match.origin if how == (None, False) else derived(how, match.origin)


def held_to_tolerance(pair: Pair, tolerance: Tolerance | str | None) -> Pair:
    """A tolerance that the user gives is the whole allowance: rounding adds nothing to it."""
    d, match = pair.difference, pair.match
    if tolerance is None or d is None or pair.status != "rounding":
        return pair
    if allows(resolve(tolerance, match.left.dtype, match.right.dtype), d.outside.total, d.size):
        return pair
    return replace(pair, status="changed", overruled=True)


def is_measurable(match: Match) -> bool:
    return not match.obstacle and can_compare(match.left, match.right)


def _outcomes(
    matches: Sequence[Match], tolerance: Tolerance | str | None, job: Job
) -> Iterator[_Outcome | Error]:
    def allowed(match: Match) -> Tolerance | None:
        return (
            None if tolerance is None else resolve(tolerance, match.left.dtype, match.right.dtype)
        )

    def fold(match: Match) -> Fold[Any]:
        limits = allowed(match)
        kind = RowwiseDifferenceFold if _is_embedding(match) else DifferenceFold
        plain = kind(match.left, match.right, bounds_of(limits) if limits else None, match.clamping)
        # Two sides of one type are as a rule copies, and then their steps are never wanted. Copies
        # of codes and scales do not come here decoded.
        is_coded = match.quantized and match.allowances
        if is_coded and (match.step("dequantize") or len(set(match.types)) > 1):
            excess = ExcessFold(match.left, match.right, match.allowances)
            return WithExcess(plain, excess, int("b" in match.quantized))
        return plain

    def batched(match: Match) -> Sequence[LazyArray]:
        left, right = match.left, match.right
        is_plain = tolerance is None and not (match.allowances or match.clamping)
        return (left, right) if is_plain and not _is_embedding(match) else ()

    def measured() -> Iterator[tuple[Match, _Outcome | Error]]:
        measure = Measure(fold, batched, differences_in, joined_differences)
        results = in_batches(matches, measure, job)
        for match, result in zip(matches, results, strict=True):
            if isinstance(result, Error):
                yield match, result
            else:
                d, excess = (result, None) if isinstance(result, Difference) else result
                yield match, _Outcome(_status(match, d, allowed(match)), d, excess=excess)

    for first in (rest := measured()):
        match, outcome = first
        if not match.allowances and match.left.dtype == match.right.dtype:
            yield outcome
            continue
        batch, room = [first], _BATCH_VALUES - match.left.size
        # One tensor at a time would leave threads idle, and most of a cluster.
        while match.allowances and (job.cluster or room > 0) and len(batch) < _BATCH_PAIRS:
            if (more := next(rest, None)) is None:
                break
            batch.append(more)
            room -= more[0].left.size
        for counts_casts in (False, True):
            batch = list(_held_against_steps(batch, counts_casts, job))
        yield from (outcome for _, outcome in batch)


def _held_against_steps(
    batch: Sequence[tuple[Match, _Outcome | Error]], counts_casts: bool, job: Job
) -> Iterator[tuple[Match, _Outcome | Error]]:
    """Each outcome anew, as `rounding` if the stored steps explain every difference."""

    def allowances(match: Match, it: _Outcome | Error) -> tuple[Allowance, ...]:
        if isinstance(it, Error) or it.status not in ("changed", "close"):
            return ()
        if counts_casts:
            return with_casts(match, it.difference, it.rounding)
        return stored_allowances(match, it.difference)

    def known(match: Match, it: _Outcome | Error, given: Sequence[Allowance]) -> Excess | None:
        return it.excess if isinstance(it, _Outcome) and given == match.allowances else None

    tries = [(match, outcome, allowances(match, outcome)) for match, outcome in batch]
    folds = [
        _excess_fold(match, outcome.difference, given)
        for match, outcome, given in tries
        if given and isinstance(outcome, _Outcome) and not known(match, outcome, given)
    ]
    job.total += sum(fold.arrays[0].size for fold in folds)
    excesses = run_folds(folds, job)
    for match, outcome, given in tries:
        if given and not isinstance(outcome, Error):
            if isinstance(excess := known(match, outcome, given) or next(excesses), Error):
                outcome = outcome._replace(is_sure=False)
            else:
                rounding = rounding_of(match, outcome.difference, given, excess)
                status: Status = "rounding" if rounding.explains else outcome.status
                outcome = outcome._replace(status=status, rounding=rounding)
        yield match, outcome


def _excess_fold(match: Match, d: Difference, given: Sequence[Allowance]) -> ExcessFold:
    return ExcessFold(match.left, match.right, given, finite=d.finite_count == d.size)


def _is_embedding(match: Match) -> bool:
    shape = match.left.shape
    is_tall = len(shape) == 2 and shape[0] > shape[1]
    return is_tall and is_numeric(match.left.dtype) and is_embedding(match.a)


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
