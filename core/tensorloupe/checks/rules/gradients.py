"""The rules about a gradient."""

from tensorloupe.anatomy.names.reading import suggests
from tensorloupe.anatomy.names.vocabulary import Hint
from tensorloupe.checks.thresholds import DEFAULTS, Thresholds
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Facts, Finding, FindingKind, Severity, stated


def gradient_findings(
    name: str, stats: TensorStats, thresholds: Thresholds = DEFAULTS
) -> list[Finding]:
    """About the gradient of the tensor `name`: NaN and Inf in it, or else the size of its norm."""
    subject = f"The gradient of {name}"
    findings = []
    cases: tuple[tuple[FindingKind, int, str, str], ...] = (
        ("nan", stats.nan_count, "NaN", "a loss that is NaN, or from 0/0, log or sqrt at zero"),
        (
            "inf",
            stats.inf_count,
            "infinite",
            "an overflow; under loss scaling, the step is skipped",
        ),
    )
    for kind, count, noun, cause in cases:
        if count:
            seen = text.counted(count, f"{noun} value")
            facts = Facts((f"{subject} holds {seen}",), (f". That usually comes from {cause}.",))
            findings.append(stated(kind, "critical", (name,), facts))
    return thresholds.kept(findings or norm_findings(name, subject, stats, thresholds))


def norm_findings(
    name: str, subject: str, stats: TensorStats, thresholds: Thresholds
) -> list[Finding]:
    if (norm := stats.l2_norm) is None or stats.finite_count < stats.count:
        return []

    def finding(kind: FindingKind, severity: Severity, detail: str) -> Finding:
        seen = f"{subject} has an L2 norm of {text.number(norm)}"
        facts = Facts((seen,), (detail,), starts_with_name=subject == name)
        return stated(kind, severity, (name,), facts)

    if norm > thresholds.exploding_gradient:
        detail = (
            f", above {thresholds.exploding_gradient:g}. That usually comes from too high a "
            "learning rate, a bad batch, or a loss scale that has not been divided out."
        )
        return [finding("exploding_gradient", "warning", detail)]
    if norm >= thresholds.vanishing_gradient:
        return []
    severity: Severity = "warning"
    cause = "That usually comes from saturated or dead activations, or an underflow in float16."
    if not norm:
        cause = (
            "That usually comes from dead activations, an unused branch or a zero weight after it."
        )
    if excuse := _why_none_is_due(name, norm):
        severity, cause = "info", excuse
    detail = f", below {thresholds.vanishing_gradient:g}. {cause}"
    return [finding("vanishing_gradient", severity, detail)]


def _why_none_is_due(name: str, norm: float) -> str:
    if not norm and suggests(name, Hint.FIRST_FACTOR):
        return "That is normal for LoRA's first matrix while the second is still zero."
    if suggests(name, Hint.BIAS):
        return "That is normal for a bias that a softmax or a normalization cancels."
    return ""
