"""One step's figures: each tensor's statistics, and its change since the step before."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorloupe.anatomy.names.parts import part_of
from tensorloupe.anatomy.names.regimes import Regime, regime_of
from tensorloupe.anatomy.names.vocabulary import Purpose
from tensorloupe.checks.measurement import Measured
from tensorloupe.checks.rules.single import findings_about
from tensorloupe.engine.cache.origins import Origins, derived
from tensorloupe.engine.cache.recall import Kind, recalled_one
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_folds
from tensorloupe.formats.trace.names import SKETCHES
from tensorloupe.history.figures import FIGURES
from tensorloupe.history.saves.trainer_log import LoggedFault, logged_fault
from tensorloupe.measure.difference.figures import Difference
from tensorloupe.measure.difference.fold import DifferenceFold, can_compare
from tensorloupe.measure.statistics.summary import Summary, SummaryFold
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, is_numeric
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry, Snapshot

COLUMNS = (*FIGURES, "nan_at", "inf_at")


class Layout(NamedTuple):
    """The tensors of a step. Steps with equal layouts share one."""

    names: tuple[str, ...]
    shapes: tuple[Shape, ...]
    regimes: tuple[Regime, ...]
    notes: tuple[str, ...]
    packed: frozenset[str]
    unnamed: frozenset[str]
    """Those whose names do not tell what they are for."""


class Figures(NamedTuple):
    layout: Layout
    table: Array
    """[name, column]"""
    masks: frozenset[str]
    """The tensors whose infinities look like a mask's."""
    problem: str
    logged: LoggedFault | None
    piece: Finding | None
    """If the step is only one rank's."""


class _Values(NamedTuple):
    table: Array
    masks: frozenset[str]
    problems: tuple[str, ...] = ()
    is_whole: bool = True
    """Not if a read failed, be it of the earlier step."""


_STEP = Kind[_Values](
    "step",
    lambda values: (values.table.reshape(-1), sorted(values.masks)) if values.is_whole else None,
    lambda data: _Values(data[0].reshape(-1, len(COLUMNS)), frozenset(data[1])),
)


def measure_step(now: Snapshot, before: Snapshot | None, usual: Layout | None, job: Job) -> Figures:
    entries = now.entries
    if now.trace:  # The sums of its weights are no values of the run.
        entries = {name: e for name, e in entries.items() if not name.startswith(SKETCHES)}
    earlier = {
        name: entry.array
        for name, entry in (before.entries if before else {}).items()
        if name in entries and can_compare(entry.array, entries[name].array)
    }
    origin = Origins(now).of_all(entries)
    if before:
        origin = derived("after", origin, Origins(before).of_all(earlier))
    size = sum(e.array.size for e in entries.values()) + sum(a.size for a in earlier.values())
    values = recalled_one(_STEP, origin, lambda: _measure(entries, earlier, job), job, size)
    parts = {name: part_of(name, entry) for name, entry in entries.items()}
    layout = Layout(
        tuple(entries),
        tuple(entry.array.shape for entry in entries.values()),
        tuple(regime_of(parts[name], entry) for name, entry in entries.items()),
        tuple(entry.note for entry in entries.values()),
        frozenset(name for name, entry in entries.items() if entry.packed),
        frozenset(name for name, part in parts.items() if part.purpose is Purpose.DATA),
    )
    shared = usual if usual is not None and usual == layout else layout
    problems = now.damage + values.problems
    has_nan = (values.table[:, COLUMNS.index("nan_count")] > 0).any()
    logged = logged_fault(now) if has_nan else None
    piece = next((finding for finding in now.findings if finding.kind == "piece"), None)
    problem = problems[0] if problems else ""
    return Figures(shared, values.table, values.masks, problem, logged, piece)


def _measure(entries: Mapping[str, Entry], earlier: Mapping[str, LazyArray], job: Job) -> _Values:
    def folds() -> Iterator[Fold[Any]]:
        # Side by side, so that the second reading of a tensor finds it in the system's cache.
        for name, entry in entries.items():
            yield SummaryFold(entry.array)
            if name in earlier:
                yield DifferenceFold(earlier[name], entry.array)

    table = np.full((len(entries), len(COLUMNS)), np.nan)
    masks, problems, is_whole = set(), [], True
    results = run_folds(folds(), job)
    for row, (name, entry) in enumerate(entries.items()):
        summary, change = next(results), next(results) if name in earlier else None
        is_whole &= not (isinstance(summary, Error) or isinstance(change, Error))
        if isinstance(summary, Error):
            problems.append(str(summary))
            continue
        table[row] = _row(entry, summary, None if isinstance(change, Error) else change)
        if summary.negative_inf_count and _is_mask(Measured.of(name, entry, summary)):
            masks.add(name)
    table[np.isinf(table)] = np.nan
    return _Values(table, frozenset(masks), tuple(problems), is_whole)


def _row(entry: Entry, summary: Summary, change: Difference | None) -> list[float]:
    known: dict[str, Any] = {"count": entry.array.size}
    if is_numeric(entry.array.dtype):
        known |= {key: getattr(summary.stats, key, None) for key in FIGURES}
        known |= {"nan_at": summary.nan_at, "inf_at": summary.inf_at}
    if change is not None:
        known |= {"rel_change": change.rel_l2, "changed_count": change.changed.total}
    return [np.nan if (value := known.get(key)) is None else float(value) for key in COLUMNS]


def _is_mask(tensor: Measured) -> bool:
    if tensor.entry.is_traced and tensor.summary:
        return tensor.summary.negative_inf_count == tensor.summary.stats.inf_count
    return any(f.kind == "inf" and f.severity == "info" for f in findings_about(tensor))
