"""The scan: exact statistics of a snapshot's tensors, and the findings about its weights.

The rules see a quantized weight decoded and under its plain name, whichever tensors are listed.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from tensorloupe.anatomy.decoding import about_stored, decoded
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.parts import Part, part_of
from tensorloupe.anatomy.names.vocabulary import MATRICES, Role
from tensorloupe.checks import packing
from tensorloupe.checks.measurement import Measured
from tensorloupe.checks.replicas import drifted
from tensorloupe.checks.rules.all_rules import findings_among
from tensorloupe.checks.rules.duplicates import suspects
from tensorloupe.checks.rules.traces import findings_in_trace
from tensorloupe.checks.subject import Subjects
from tensorloupe.checks.thresholds import DEFAULTS, Thresholds
from tensorloupe.checks.turns import Turn, turns_of
from tensorloupe.checks.unjudged import Unjudged, unjudged_among
from tensorloupe.engine.cache.origins import Origin, Origins, derived
from tensorloupe.engine.cache.recall import holds, in_one_go, note, recalled
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_folds
from tensorloupe.measure.batches import Measure, in_batches
from tensorloupe.measure.statistics.digest import DigestFold
from tensorloupe.measure.statistics.rows import RowsFold, odd_rows
from tensorloupe.measure.statistics.summary import SummaryFold
from tensorloupe.measure.statistics.table import joined, row_of, rows_of
from tensorloupe.measure.statistics.zero_lines import LinesFold, zero_lines
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.findings import Finding, gravest_first
from tensorloupe.tensor.snapshot import Entry, Snapshot


@dataclass(frozen=True, eq=False)
class Scan:
    snapshot: Snapshot
    tensors: tuple[Measured, ...]
    """Those that are listed."""
    findings: tuple[Finding, ...]
    thresholds: Thresholds = DEFAULTS
    unjudged: tuple[Unjudged, ...] = ()
    weights: Snapshot | None = None
    """What the findings are about, where that is not what is listed."""
    judged: tuple[Measured, ...] = ()
    """Its tensors."""

    @property
    def findings_by_row(self) -> tuple[Finding, ...]:
        """Under the names of the listed tensors."""
        weights, entries = self.weights, self.snapshot.entries
        if weights is None or any(entry.decoded_from for entry in entries.values()):
            return self.findings
        return tuple(about_stored(finding, weights) for finding in self.findings)

    @property
    def trouble(self) -> tuple[str, ...]:
        """A sentence for each reason why the scan is not of everything."""
        problems = (tensor.problem for tensor in (*self.tensors, *self.judged))
        return self.snapshot.damage or tuple(dict.fromkeys(filter(None, problems)))


def scan_snapshot(
    snapshot: Snapshot, job: Job, thresholds: Thresholds = DEFAULTS, weights: Snapshot | None = None
) -> Scan:
    """Lists `snapshot`, and judges `weights`, which are by default its own, decoded."""
    weights = weights or decoded(snapshot)
    # A cluster's workers would idle at the end of each turn, and share no memory.
    turns = (
        list(turns_of(snapshot, weights)) if not job.cluster else [Turn([*snapshot.entries], [])]
    )
    job.total += sum(entry.array.size for entry in snapshot.entries.values())
    job.total += sum(weights.entries[name].array.size for turn in turns for name in turn.decoded)
    proof = packing.proof_of_checksums(snapshot)
    afresh = proof is not None and not holds(packing.VERIFIED, proof)
    measured, known = list[Measured](), list[Measured]()
    with in_one_go() if turns[1:] else nullcontext():
        for turn in turns:
            measured += measure_tensors(snapshot, turn.listed, job, afresh=afresh)
            known += measure_tensors(weights, turn.decoded, job) if turn.decoded else ()
    if proof and afresh and not any(tensor.problem for tensor in measured):
        note(packing.VERIFIED, proof)
    return judge(snapshot, measured, job, thresholds, weights, known)


def judge(
    snapshot: Snapshot,
    measured: Sequence[Measured],
    job: Job,
    thresholds: Thresholds = DEFAULTS,
    weights: Snapshot | None = None,
    known: Iterable[Measured] = (),
) -> Scan:
    """From the listed tensors. Measures the weights that are not among them, nor `known`."""
    weights = weights or decoded(snapshot)
    drift = thresholds.kept(list(drifted(snapshot, job)))
    if weights is snapshot:
        return conclude(snapshot, with_digests(snapshot, measured, job), thresholds, drift)
    judged = with_digests(weights, _of_weights(weights, chain(measured, known), job), job)
    scan = conclude(weights, judged, thresholds, drift)
    # That the listed figures are of codes must still be said.
    packed = (f for f in snapshot.findings if f.kind == "packed" and f not in scan.findings)
    findings = (*scan.findings, *packed)
    return replace(
        scan, snapshot=snapshot, tensors=tuple(measured), findings=findings, weights=weights
    )


def _of_weights(weights: Snapshot, known: Iterable[Measured], job: Job) -> list[Measured]:
    found = {
        tensor.name: tensor
        for tensor in known
        if (entry := weights.entries.get(tensor.name))
        and entry.decoded_from == tensor.entry.decoded_from
    }
    wanted = [name for name in weights.entries if name not in found]
    job.total += sum(weights.entries[name].array.size for name in wanted)
    found |= {tensor.name: tensor for tensor in measure_tensors(weights, wanted, job)}
    return [found[name] for name in weights.entries]


def measure_tensors(
    snapshot: Snapshot, names: Sequence[str], job: Job, *, afresh: bool = False
) -> Iterator[Measured]:
    """Each named tensor, in order, as soon as it is measured or found in the cache."""
    entries = [snapshot.entries[name] for name in names]
    parts = list(map(part_of, job.paced(names), entries))

    def kind(at: int) -> _Kind:
        return _kind_of_fold(parts[at], entries[at])

    def batched(at: int) -> Sequence[LazyArray]:
        return () if kind(at) is RowsFold else (entries[at].array,)

    def may_be_dead(at: int, zeros: int) -> bool:
        """Whether it has zeros enough to fill a line, which its own fold then looks for."""
        array = entries[at].array
        return zeros * max(array.shape, default=1) >= array.size and kind(at) is LinesFold

    def fold(at: int) -> Fold[Any]:
        return kind(at)(entries[at].array)

    def measure(wanted: Sequence[int]) -> Iterator[packing.Figures | Error]:
        results = in_batches(wanted, Measure(fold, batched, rows_of, joined, may_be_dead), job)
        for at, it in zip(wanted, results, strict=True):
            is_final = isinstance(it, _ROW_OR_ERROR)
            yield it if is_final else _figures(kind(at), entries[at].array, it, job)

    def size(at: int) -> int:
        return entries[at].array.size

    places, origins = range(len(names)), _origins(snapshot, names)
    results = recalled(packing.FIGURES, places, origins, measure, job, size, afresh=afresh)
    for name, entry, part, result in zip(names, entries, parts, results, strict=True):
        if isinstance(result, bytes):
            yield Measured(name, entry, part, result)
        elif isinstance(result, Error):
            yield Measured(name, entry, part, None, str(result))
        else:
            yield Measured(name, entry, part, result[0], "", result[1], "", result[2])


def _origins(snapshot: Snapshot, names: Sequence[str]) -> list[Origin | None]:
    """Without its prefix, a name may say otherwise about what to look for."""
    origins, entries, stored = Origins(snapshot), snapshot.entries, snapshot.stored_names
    found = [origins.of(name) for name in names]
    for at, name in enumerate(names if origins and stored else ()):
        entry = entries[name]
        kind = _kind_of_fold(part_of(name, entry), entry)
        if kind is not _kind_of_fold(part_of(stored.get(name, name), entry), entry):
            found[at] = derived(kind.__name__, found[at])
    return found


_Kind: TypeAlias = type[SummaryFold] | type[LinesFold] | type[RowsFold]
_ROW_OR_ERROR = bytes, Error
_TABLES = Role.EMBEDDING, Role.HEAD


def _kind_of_fold(part: Part, entry: Entry) -> _Kind:
    shape = entry.array.shape
    if len(shape) < 2 or part.purpose not in MATRICES:
        return SummaryFold
    is_table = len(shape) == 2 and shape[0] > shape[1] and part.role in _TABLES
    return RowsFold if is_table or part.is_stack(shape) else LinesFold


def _figures(kind: _Kind, array: LazyArray, result: Any, job: Job) -> packing.Figures | Error:
    if kind is SummaryFold:
        return row_of(result) or (result, (), None)
    if kind is LinesFold:
        lines = zero_lines(array.shape, result) if result[1] else ()
        return (not lines and row_of(result[0])) or (result[0], lines, None)
    try:
        return result[0][0], zero_lines(array.shape, result[0]), odd_rows(array, result, job)
    except SourceChanged:
        raise
    except Error as error:
        return error


def with_digests(snapshot: Snapshot, measured: Sequence[Measured], job: Job) -> Subjects:
    """Reads again the few weights that may be duplicates, unless they have their digests."""
    tensors = Subjects(measured)
    _, classes, counts = np.unique(tensors.rms, return_inverse=True, return_counts=True)
    groups = suspects(tensors.where(counts[classes] > 1))
    wanted = [t.measured for group in groups for t in group if not t.measured.digest]
    if not wanted:
        return tensors
    job.total += sum(tensor.entry.array.size for tensor in wanted)
    origins = Origins(snapshot)
    results = recalled(
        packing.DIGEST,
        [tensor.entry.array for tensor in wanted],
        [origins.of(tensor.name) for tensor in wanted],
        lambda arrays: run_folds(map(DigestFold, arrays), job),
        job,
        lambda array: array.size,
    )
    known = {
        tensor.name: tensor._replace(figures=None, problem=str(result))
        if isinstance(result, Error)
        else tensor._replace(digest=result)
        for tensor, result in zip(wanted, results, strict=True)
    }
    return Subjects(known.get(tensor.name, tensor) for tensor in measured)


def conclude(
    snapshot: Snapshot,
    subjects: Subjects,
    thresholds: Thresholds = DEFAULTS,
    known: Iterable[Finding] = (),
) -> Scan:
    """Of a snapshot whose weights are decoded. Reads no values."""
    tensors, model = subjects.given, Model(snapshot)
    unjudged: tuple[Unjudged, ...] = ()
    if any(tensor.entry.is_traced for tensor in tensors):
        found = thresholds.kept(findings_in_trace(tensors, snapshot))
    else:
        found = findings_among(subjects, model, thresholds)
        unjudged = tuple(unjudged_among(tensors, model))
    findings = [*snapshot.findings, *known, *found, *snapshot.late_findings()]
    return Scan(snapshot, tensors, gravest_first(findings), thresholds, unjudged, judged=tensors)
