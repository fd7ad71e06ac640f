"""All findings about a snapshot's tensors, from their measured facts alone."""

from collections.abc import Mapping, Sequence

from tensorloupe.checks.measured import Measured
from tensorloupe.checks.rules import peers
from tensorloupe.checks.rules.config_shapes import config_shapes
from tensorloupe.checks.rules.dead_rows import with_pruning_told
from tensorloupe.checks.rules.duplicates import duplicates
from tensorloupe.checks.rules.single import findings_about, judged
from tensorloupe.checks.subject import subject_of
from tensorloupe.checks.thresholds import Thresholds
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Plain

# A tensor with one of these is out of line as a matter of course.
_ABOUT_SIZE = ("extreme", "vanishing", "constant")


def findings_among(
    measured: Sequence[Measured], metadata: Mapping[str, Plain], thresholds: Thresholds
) -> list[Finding]:
    tensors = list(filter(None, map(subject_of, measured)))
    roles = peers.roles_of(tensors)
    findings = [f for tensor in measured if tensor.summary is None for f in findings_about(tensor)]
    findings += (finding for tensor in tensors for finding in judged(tensor, thresholds))
    findings = peers.with_zero_starts_told(roles, with_pruning_told(tensors, findings))
    findings += thresholds.kept(peers.flat_gains(tensors, roles))
    told = {finding.tensors[0] for finding in findings if finding.kind in _ABOUT_SIZE}
    strays = [finding for role in roles for finding in peers.out_of_line(role, thresholds)]
    named = {finding.tensors[0] for finding in strays}
    strays += (f for f in peers.towering(tensors, thresholds) if f.tensors[0] not in named)
    findings += (finding for finding in strays if finding.tensors[0] not in told)
    findings += duplicates(tensors)
    findings += config_shapes(measured, metadata)
    return thresholds.kept(findings)
