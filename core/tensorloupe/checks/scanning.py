"""The scan: exact statistics of a snapshot's tensors, and the findings about them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensorloupe.checks.duplicates import suspects
from tensorloupe.checks.judging import findings_among
from tensorloupe.checks.measured import Measured
from tensorloupe.checks.purposes import MATRICES, purpose_of
from tensorloupe.checks.subject import subject_of
from tensorloupe.checks.thresholds import DEFAULTS, Thresholds
from tensorloupe.engine.folds import Fold, run_folds
from tensorloupe.engine.job import Job
from tensorloupe.measure.digest import DigestFold
from tensorloupe.measure.summary import Summary, SummaryFold
from tensorloupe.measure.zero_lines import LinesFold, zero_lines
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.findings import Finding, gravest_first
from tensorloupe.tensor.snapshot import Entry, Snapshot


@dataclass(frozen=True, eq=False)
class Scan:
    snapshot: Snapshot
    tensors: tuple[Measured, ...]
    findings: tuple[Finding, ...]
    thresholds: Thresholds = DEFAULTS

    @property
    def trouble(self) -> tuple[str, ...]:
        """A sentence for each reason why the scan is not of everything."""
        return self.snapshot.damage or tuple(
            dict.fromkeys(t.problem for t in self.tensors if t.problem)
        )


def scan(snapshot: Snapshot, job: Job, thresholds: Thresholds = DEFAULTS) -> Scan:
    job.total += sum(entry.array.size for entry in snapshot.entries.values())
    measured = list(measure_tensors(snapshot, list(snapshot.entries), job))
    return conclude(snapshot, with_digests(measured, job), thresholds)


def measure_tensors(snapshot: Snapshot, names: Sequence[str], job: Job) -> Iterator[Measured]:
    """Each named tensor, in order, as soon as it is measured."""
    entries = snapshot.entries
    folds = (_fold(name, entries[name]) for name in names)
    for name, result in zip(names, run_folds(folds, job), strict=True):
        entry = entries[name]
        if isinstance(result, Error):
            yield Measured(name, entry, None, str(result))
        elif isinstance(result, Summary):
            yield Measured(name, entry, result)
        else:
            yield Measured(name, entry, result[0], zero_lines=zero_lines(entry.array.shape, result))


def _fold(name: str, entry: Entry) -> Fold[Any]:
    is_matrix = len(entry.array.shape) > 1 and purpose_of(name, entry) in MATRICES
    return LinesFold(entry.array) if is_matrix else SummaryFold(entry.array)


def with_digests(measured: Sequence[Measured], job: Job) -> Sequence[Measured]:
    """Reads again the few weights that may be duplicates, unless they have their digests."""
    norms = Counter(t.summary.stats.l2_norm for t in measured if t.summary)
    alike = (t for t in measured if t.summary and norms[t.summary.stats.l2_norm] > 1)
    groups = suspects(filter(None, map(subject_of, alike)))
    wanted = [t.measured for group in groups for t in group if not t.measured.digest]
    if not wanted:
        return measured
    job.total += sum(tensor.entry.array.size for tensor in wanted)
    results = run_folds((DigestFold(tensor.entry.array) for tensor in wanted), job)
    known = {
        tensor.name: tensor._replace(summary=None, problem=str(result))
        if isinstance(result, Error)
        else tensor._replace(digest=result)
        for tensor, result in zip(wanted, results, strict=True)
    }
    return [known.get(tensor.name, tensor) for tensor in measured]


def conclude(
    snapshot: Snapshot, measured: Iterable[Measured], thresholds: Thresholds = DEFAULTS
) -> Scan:
    """Reads nothing."""
    tensors = tuple(measured)
    findings = [*snapshot.findings, *findings_among(tensors, snapshot.metadata, thresholds)]
    findings += snapshot.late_findings()
    return Scan(snapshot, tensors, gravest_first(findings), thresholds)
