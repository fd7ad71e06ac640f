"""Copies of a tensor that several ranks hold, and that should be equal."""

import re
from collections import defaultdict
from collections.abc import Iterator

from tensorloupe.anatomy.names.parts import part_of
from tensorloupe.anatomy.names.vocabulary import Bookkeeping, Purpose
from tensorloupe.engine.cache.origins import Origins, derived
from tensorloupe.engine.cache.recall import Kind, recalled
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_folds
from tensorloupe.measure.difference.figures import Difference
from tensorloupe.measure.difference.fold import DifferenceFold, can_compare
from tensorloupe.measure.packing import pack_difference, unpack_difference
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.pieces import replicas
from tensorloupe.tensor.snapshot import Entry, Snapshot

_FIGURE = re.compile(r"(?i)(?<![a-z])(loss|metrics?|acc|accuracy|rank|seed)(?![a-z])")
_DIFFERENCE = Kind[Difference]("replicas", pack_difference, unpack_difference)


def drifted(snapshot: Snapshot, job: Job) -> Iterator[Finding]:
    """Reads every replica. Only the first of each is read otherwise."""
    checks = [
        (name, first, other, DifferenceFold(first.array, other.array))
        for name, entry in snapshot.entries.items()
        if len(entry.pieces) > 1
        and not isinstance(entry.array, Unreadable)
        and not _is_own(name, entry)
        for first, *others in replicas(entry.pieces)
        for other in others
        if first.array
        and other.array
        and first.array.size
        and can_compare(first.array, other.array)
    ]
    if not checks:
        return
    job.total += sum(fold.arrays[0].size for *_, fold in checks)
    origins = Origins(snapshot)
    results = recalled(
        _DIFFERENCE,
        [fold for *_, fold in checks],
        [derived((other.rank, other.start), origins.of(name)) for name, _, other, _ in checks],
        lambda folds: run_folds(folds, job),
        job,
        lambda fold: fold.arrays[0].size,
    )
    unequal = defaultdict(list)
    for (name, first, other, _), result in zip(checks, results, strict=True):
        if isinstance(result, Error):
            yield Finding(
                "replicas", "warning", (name,), f"A copy of {name} cannot be read: {result}"
            )
        elif result.changed.total:
            unequal[name].append((first, other, result))
    for name, found in unequal.items():
        first, other, difference = max(found, key=lambda each: each[2].rel_l2 or 0.0)
        is_lost = difference.new_nan.total or difference.new_inf.total
        how = "has NaN or Inf" if is_lost else f"differs by {text.percent(difference.rel_l2)}"
        more = f" (as on {text.counted(len(found) - 1, 'more rank')})" if found[1:] else ""
        message = (
            f"{name} should be the same on {first.rank} and {other.rank}, but the copy on "
            f"{other.rank} {how}{more}. The ranks have drifted apart, or are of different steps. "
            f"The values shown are those of {first.rank}."
        )
        yield Finding("replicas", "critical" if is_lost else "warning", (name,), message)


def _is_own(name: str, entry: Entry) -> bool:
    """Each rank has its own random numbers, and its own statistics of batches."""
    if entry.array.size == 1 and _FIGURE.search(name):
        return True
    part = part_of(name, entry)
    if part.purpose is Purpose.MOMENT:
        return "running_" in name
    return part.reading.bookkeeping in (Bookkeeping.TRAINING, Bookkeeping.BATCH_COUNTER)
