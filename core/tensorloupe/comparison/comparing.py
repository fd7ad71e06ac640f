"""The comparison of two snapshots: its pairs, findings and verdict."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from tensorloupe.checks import rules as snapshot_rules
from tensorloupe.checks.scanning import measure_tensors
from tensorloupe.comparison import telling
from tensorloupe.comparison.arithmetic import is_offset, with_arithmetic
from tensorloupe.comparison.duplicates import tied_duplicates
from tensorloupe.comparison.evidence import SAME, Evidence
from tensorloupe.comparison.exports import computed_tables
from tensorloupe.comparison.faults import faults_of
from tensorloupe.comparison.first_pairing import with_matches
from tensorloupe.comparison.inference import infer
from tensorloupe.comparison.moved_rows import MovedRows, moved_rows
from tensorloupe.comparison.pairing import Pairing
from tensorloupe.comparison.pairs import Pair, measure_pairs
from tensorloupe.comparison.remainders import SPOILING_KINDS, remainders
from tensorloupe.comparison.rules import findings_about
from tensorloupe.comparison.settings import ANOTHER_MODEL
from tensorloupe.comparison.tolerance import Tolerance, resolve
from tensorloupe.engine.cache.recalling import in_one_go
from tensorloupe.engine.job import Job
from tensorloupe.measure.differencing import can_compare
from tensorloupe.tensor.findings import Finding, blamed_by, gravest_first

Verdict: TypeAlias = Literal["identical", "equivalent", "different"]

# Fingerprints propose; below this cosine over all values, the two are unrelated after all.
_CONFIRMED = 0.5


@dataclass(frozen=True, eq=False)
class Comparison:
    pairing: Pairing
    pairs: tuple[Pair, ...]
    """Critical, incomparable and changed ones first, each by falling relative change."""
    findings: tuple[Finding, ...]
    verdict: Verdict

    @property
    def trouble(self) -> tuple[str, ...]:
        """A sentence for each reason why the comparison is not of everything."""
        damage = self.pairing.a.damage + self.pairing.b.damage
        return tuple(dict.fromkeys(damage or (p.reason for p in self.pairs if p.unreadable)))

    @property
    def tally(self) -> str:
        return telling.tally(self.pairing, self.pairs)

    @cached_property
    def sentence(self) -> str:
        """The verdict, with what a reader would ask next."""
        return telling.sentence(
            self.verdict, self.pairing, self.pairs, self.findings, self.moved_rows
        )

    @cached_property
    def moved_rows(self) -> MovedRows | None:
        blamed = blamed_by(self.findings)  # How far a row went by mistake says nothing.
        return moved_rows(self.pairing, (p for p in self.pairs if p.match.a not in blamed))


def compare(first: Pairing, tolerance: Tolerance | str | None, job: Job) -> Comparison:
    """From the pairing that names and rules give."""
    if tolerance is not None:
        resolve(tolerance)  # A wrong name is an error even when nothing is paired.
    job.total += sum(m.right.size for m in first.matches if can_compare(m.left, m.right))
    return conclude(first, measure_pairs(first.matches, tolerance, job), tolerance, job)


@in_one_go()
def conclude(
    first: Pairing, measured: Iterable[Pair], tolerance: Tolerance | str | None, job: Job
) -> Comparison:
    """From the measured pairs of the first pairing, which the values may now overrule."""
    pairing, pairs = first, list(measured)
    with np.errstate(all="ignore"):  # Sums that overflow are like nothing, and that is all.
        if first.inferring:
            pairs = with_arithmetic(_inferred(first, pairs, tolerance, job), job)
            pairing = _with_excuses(with_matches(first, [pair.match for pair in pairs]), job)
        findings = [finding for pair in pairs for finding in findings_about(pair)]
        if first.inferring:
            findings[:0] = faults_of(Evidence(first, pairing, pairs, job), findings)
    findings += remainders(pairing, job)
    findings += _findings_in_rest_of_b(pairing, job)
    for side, snapshot in (("A", pairing.a), ("B", pairing.b)):
        own = snapshot.findings + snapshot.late_findings()
        findings += (replace(f, message=f"{side}: {f.message}") for f in own)
    blamed = blamed_by(findings)

    def rank(pair: Pair) -> tuple[bool, bool, bool, bool, float, int]:
        d = pair.difference
        changed = d.changed.total if d else 0
        defined = d is not None and (d.rel_l2 is not None or not changed)
        is_fine = pair.match.a not in blamed
        return is_fine, d is not None, pair.status in SAME, defined, -pair.distance, -changed

    pairs.sort(key=rank)
    ordered = gravest_first(dict.fromkeys(findings))
    return Comparison(pairing, tuple(pairs), ordered, _verdict(pairing, pairs, ordered))


def _inferred(
    first: Pairing, pairs: Sequence[Pair], tolerance: Tolerance | str | None, job: Job
) -> list[Pair]:
    matches = infer(first, pairs, job)
    known = {pair.match.key: pair for pair in pairs}
    new = [match for match in matches if match.key not in known]
    job.total += sum(match.right.size for match in new)
    known |= {
        pair.match.key: pair for pair in measure_pairs(new, tolerance, job) if _is_confirmed(pair)
    }
    return [known[match.key] for match in matches if match.key in known]


def _is_confirmed(pair: Pair) -> bool:
    if pair.match.how not in ("value", "order") or pair.status != "changed" or not pair.difference:
        return True
    # An offset lowers the cosine too.
    return is_offset(pair.difference) or abs(pair.difference.cosine or 0.0) >= _CONFIRMED


def _with_excuses(pairing: Pairing, job: Job) -> Pairing:
    """For the unpaired tensors that take the values, or the final pairs, to be explained."""

    def excusing(pairing: Pairing, reasons: Iterable[dict[str, str]]) -> Pairing:
        a, b = ({**known, **more} for known, more in zip(pairing.excused, reasons, strict=True))
        return replace(pairing, excused=(a, b))

    tied = ({n: f"tied to {to}" for n, to in tied_duplicates(pairing, s, job)} for s in (0, 1))
    pairing = excusing(pairing, tied)
    tables = (dict.fromkeys(computed_tables(pairing, s), "a constant of the graph") for s in (0, 1))
    return excusing(pairing, tables)


def _findings_in_rest_of_b(pairing: Pairing, job: Job) -> list[Finding]:
    """A NaN is found even in a tensor of B that has nothing to be compared with."""
    names = [match.b for match in pairing.matches if not can_compare(match.left, match.right)]
    names += pairing.unexcused(1)
    job.total += sum(pairing.b.entries[name].array.size for name in names)
    return [
        replace(finding, message=f"In B, {finding.message}")
        for tensor in measure_tensors(pairing.b, names, job)
        for finding in snapshot_rules.findings_about(tensor)
        if finding.severity == "critical"
    ]


def _verdict(pairing: Pairing, pairs: Sequence[Pair], findings: Sequence[Finding]) -> Verdict:
    statuses = {pair.status for pair in pairs}
    one_sided = pairing.only_a or pairing.only_b
    lacking = pairing.unexcused(0) or pairing.unexcused(1) or (one_sided and not pairs)
    spoiled = any(f.severity == "critical" or f.kind in SPOILING_KINDS for f in findings)
    if (
        lacking
        or spoiled
        or pairing.a.damage
        or pairing.b.damage
        or statuses & {"changed", "incomparable"}
    ):
        return "different"
    as_named = all(pair.match.a == pair.match.b and not pair.match.transforms for pair in pairs)
    if statuses <= {"identical"} and as_named and not one_sided:
        return "identical"  # That speaks of the tensors alone.
    return "different" if any(f.kind in ANOTHER_MODEL for f in findings) else "equivalent"
