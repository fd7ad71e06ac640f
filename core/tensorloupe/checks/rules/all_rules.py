"""All findings about a snapshot's tensors, from their measured facts alone."""

from tensorloupe.anatomy.model import Model
from tensorloupe.checks.rules import peers
from tensorloupe.checks.rules.absent import absent, empty_weights
from tensorloupe.checks.rules.adapters import adapter_findings
from tensorloupe.checks.rules.config_shapes import config_shapes
from tensorloupe.checks.rules.dead_rows import with_pruning_told
from tensorloupe.checks.rules.duplicates import duplicates
from tensorloupe.checks.rules.single import findings_about, findings_in_each
from tensorloupe.checks.rules.ties import untied
from tensorloupe.checks.rules.untrained import untrained_tokens
from tensorloupe.checks.subject import Subjects
from tensorloupe.checks.thresholds import Thresholds
from tensorloupe.tensor.findings import Finding

# A tensor with one of these is out of line as a matter of course.
_ABOUT_SIZE = ("extreme", "vanishing", "constant")


def findings_among(tensors: Subjects, model: Model, thresholds: Thresholds) -> list[Finding]:
    measured, groups = tensors.given, peers.groups_of(tensors)
    findings = [f for tensor in measured if tensor.figures is None for f in findings_about(tensor)]
    findings += findings_in_each(tensors, thresholds)
    findings = peers.with_zero_starts_told(groups, with_pruning_told(tensors, findings))
    findings += thresholds.kept(peers.flat_gains(tensors, groups))
    told = {finding.tensors[0] for finding in findings if finding.kind in _ABOUT_SIZE}
    strays = [finding for group in groups for finding in peers.out_of_line(group, thresholds)]
    named = {finding.tensors[0] for finding in strays}
    strays += (f for f in peers.towering(tensors, thresholds) if f.tensors[0] not in named)
    findings += (finding for finding in strays if finding.tensors[0] not in told)
    findings += duplicates(tensors)
    findings += config_shapes(measured, model)
    findings += untied(tensors, model)
    with_odd_rows = tensors.where(tensors.have("odd_rows"))
    findings += (f for t in with_odd_rows for f in untrained_tokens(t, model))
    by_name = {tensor.name: tensor.part for tensor in measured}
    findings += (*absent(model, by_name), *empty_weights(model, by_name))
    findings += adapter_findings(measured, model)
    return thresholds.kept(findings)
