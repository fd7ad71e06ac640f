"""The rules about one snapshot. A new rule is one function, named in `_RULES`."""

from collections.abc import Callable, Iterator

from tensorloupe.checks.measured import Measured
from tensorloupe.checks.thresholds import DEFAULTS, Thresholds
from tensorloupe.measure.summary import Summary
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding, Severity
from tensorloupe.tensor.regions import Shape, unravel

TensorRule = Callable[[str, Shape, Summary], Iterator[Finding]]


def findings_about(tensor: Measured, thresholds: Thresholds = DEFAULTS) -> list[Finding]:
    if tensor.summary is None:
        message = f"{tensor.name} cannot be read. {tensor.problem}"
        return [Finding("unreadable", "critical", (tensor.name,), message)]
    if tensor.entry.packed:  # Codes that are kept in a float type may spell NaN.
        return []
    shape = tensor.entry.array.shape
    return thresholds.kept(f for rule in _RULES for f in rule(tensor.name, shape, tensor.summary))


def located(count: int, noun: str, position: int, shape: Shape) -> str:
    """3 NaN values, the first at [2, 5]."""
    where = f"{'the first ' if count > 1 else ''}at {text.index(unravel(position, shape))}"
    return text.counted(count, noun) + (f", {where}" if shape else "")


def _nan(name: str, shape: Shape, summary: Summary) -> Iterator[Finding]:
    if summary.nan_at is not None:
        seen = located(summary.stats.nan_count, "NaN value", summary.nan_at, shape)
        message = f"{name} holds {seen}. NaN usually comes from a step that diverged."
        yield Finding("nan", "critical", (name,), message, index=unravel(summary.nan_at, shape))


def _inf(name: str, shape: Shape, summary: Summary) -> Iterator[Finding]:
    if summary.inf_at is None:
        return
    severity: Severity = "critical"
    noun, cause = "infinite value", "Inf usually comes from an overflow, often in float16."
    if _is_mask(name, summary):
        severity, noun, cause = "info", "−Inf value", "That is normal for a mask."
    message = (
        f"{name} holds {located(summary.stats.inf_count, noun, summary.inf_at, shape)}. {cause}"
    )
    yield Finding("inf", severity, (name,), message, index=unravel(summary.inf_at, shape))


def _is_mask(name: str, summary: Summary) -> bool:
    """Its infinities are all negative, and it is called a mask or holds nothing else but zeros."""
    stats = summary.stats
    if stats.nan_count or summary.negative_inf_count != stats.inf_count:
        return False
    return "mask" in name.lower() or 0 < stats.finite_count == stats.zero_count


_RULES: tuple[TensorRule, ...] = (_nan, _inf)
