"""The scan: exact statistics of a snapshot's tensors, and the findings about them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tensorloupe.checks.measured import Measured
from tensorloupe.checks.rules import findings_about
from tensorloupe.engine.folds import run_folds
from tensorloupe.engine.job import Job
from tensorloupe.measure.summary import SummaryFold
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.findings import Finding, gravest_first
from tensorloupe.tensor.snapshot import Snapshot


@dataclass(frozen=True, eq=False)
class Scan:
    snapshot: Snapshot
    tensors: tuple[Measured, ...]
    findings: tuple[Finding, ...]

    @property
    def trouble(self) -> tuple[str, ...]:
        """A sentence for each reason why the scan is not of everything."""
        return self.snapshot.damage or tuple(
            dict.fromkeys(t.problem for t in self.tensors if t.problem)
        )


def scan(snapshot: Snapshot, job: Job) -> Scan:
    job.total += sum(entry.array.size for entry in snapshot.entries.values())
    return conclude(snapshot, measure_tensors(snapshot, list(snapshot.entries), job))


def measure_tensors(snapshot: Snapshot, names: Sequence[str], job: Job) -> Iterator[Measured]:
    """Each named tensor, in order, as soon as it is measured."""
    entries = snapshot.entries
    folds = (SummaryFold(entries[name].array) for name in names)
    for name, result in zip(names, run_folds(folds, job), strict=True):
        if isinstance(result, Error):
            yield Measured(name, entries[name], None, str(result))
        else:
            yield Measured(name, entries[name], result)


def conclude(snapshot: Snapshot, measured: Iterable[Measured]) -> Scan:
    tensors = tuple(measured)
    findings = [*snapshot.findings, *(f for tensor in tensors for f in findings_about(tensor))]
    return Scan(snapshot, tensors, gravest_first(findings))
