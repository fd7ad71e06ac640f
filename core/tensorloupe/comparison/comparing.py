"""The comparison of two snapshots: its pairs, findings and verdict."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from tensorloupe.checks import rules as snapshot_rules
from tensorloupe.checks.scanning import measure_tensors
from tensorloupe.comparison.pairing import Pairing
from tensorloupe.comparison.pairs import Pair, measure_pairs
from tensorloupe.comparison.rules import findings_about
from tensorloupe.comparison.tolerance import Tolerance, resolve
from tensorloupe.engine.job import Job
from tensorloupe.measure.differencing import can_compare
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding, gravest_first

Verdict: TypeAlias = Literal["identical", "equivalent", "different"]


@dataclass(frozen=True, eq=False)
class Comparison:
    pairing: Pairing
    pairs: tuple[Pair, ...]
    """Critical, incomparable and undefined ones first, then by falling relative change."""
    findings: tuple[Finding, ...]
    verdict: Verdict

    @property
    def trouble(self) -> tuple[str, ...]:
        """A sentence for each reason why the comparison is not of everything."""
        damage = self.pairing.a.damage + self.pairing.b.damage
        return tuple(dict.fromkeys(damage or (p.reason for p in self.pairs if p.unreadable)))

    @property
    def tally(self) -> str:
        """100 changed, 5 only in A, 4 only in B."""
        statuses = Counter(pair.status for pair in self.pairs)
        counts = {
            "changed": statuses["changed"],
            "incomparable": statuses["incomparable"],
            "within tolerance": statuses["close"],
            "rounded": statuses["rounding"],
            "identical": statuses["identical"],
            "only in A": len(self.pairing.only_a),
            "only in B": len(self.pairing.only_b),
        }
        return ", ".join(f"{n:,} {what}" for what, n in counts.items() if n) or "no tensors"

    @property
    def sentence(self) -> str:
        """The verdict, with what a reader would ask next."""
        parts = [f"{self.verdict.capitalize()}: {self.tally}."]
        critical = [finding for finding in self.findings if finding.severity == "critical"]
        changes = [(p.difference.rel_l2 or 0.0, p.match.a) for p in self.pairs if p.difference]
        largest, name = max(changes, key=lambda change: change[0], default=(0.0, ""))
        if critical:
            parts.append(critical[0].message)
            if len(critical) > 1:
                parts.append(f"{text.counted(len(critical) - 1, 'more critical finding')}.")
        elif largest:
            parts.append(f"The largest change is {text.percent(largest)}, in {name}.")
        return " ".join(parts)


def compare(pairing: Pairing, tolerance: Tolerance | str | None, job: Job) -> Comparison:
    if tolerance is not None:
        resolve(tolerance)  # A wrong name is an error even when nothing is paired.
    job.total += work_of(pairing)
    return conclude(pairing, measure_pairs(pairing.matches, tolerance, job), job)


def work_of(pairing: Pairing) -> int:
    """How many positions the comparison will visit."""
    paired = sum(match.right.size for match in pairing.matches)
    return paired + sum(pairing.b.entries[name].array.size for name in pairing.only_b)


def conclude(pairing: Pairing, measured: Iterable[Pair], job: Job) -> Comparison:
    pairs = list(measured)
    findings = [finding for pair in pairs for finding in findings_about(pair)]
    findings += _findings_in_rest_of_b(pairing, job)
    findings += dict.fromkeys(pairing.a.findings + pairing.b.findings)
    blamed = {name for f in findings if f.severity == "critical" for name in f.tensors}

    def rank(pair: Pair) -> tuple[bool, bool, bool, float, int]:
        difference = pair.difference
        if difference is None:
            return pair.match.a not in blamed, False, False, 0.0, 0
        changed = difference.changed.total
        defined = difference.rel_l2 is not None or not changed
        return pair.match.a not in blamed, True, defined, -(difference.rel_l2 or 0.0), -changed

    pairs.sort(key=rank)
    return Comparison(
        pairing, tuple(pairs), gravest_first(findings), _verdict(pairing, pairs, blamed)
    )


def _findings_in_rest_of_b(pairing: Pairing, job: Job) -> list[Finding]:
    """A NaN is found even in a tensor of B that has nothing to be compared with."""
    names = [match.b for match in pairing.matches if not can_compare(match.left, match.right)]
    return [
        replace(finding, message=f"In B, {finding.message}")
        for tensor in measure_tensors(pairing.b, [*names, *pairing.only_b], job)
        for finding in snapshot_rules.findings_about(tensor)
        if finding.severity == "critical"
    ]


def _verdict(pairing: Pairing, pairs: list[Pair], blamed: set[str]) -> Verdict:
    statuses = {pair.status for pair in pairs}
    unpaired = pairing.only_a or pairing.only_b or pairing.a.damage or pairing.b.damage
    if unpaired or blamed or statuses & {"changed", "incomparable"}:
        return "different"
    return "identical" if statuses <= {"identical"} else "equivalent"
