"""The rules about one tensor by itself. A new rule is one function, named in `_RULES`."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import compress

from tensorloupe.anatomy.names.vocabulary import MATRICES, Hint, Purpose
from tensorloupe.checks.measurement import Measured
from tensorloupe.checks.rules.dead_rows import dead_rows
from tensorloupe.checks.rules.gradients import norm_findings
from tensorloupe.checks.rules.odd_rows import experts, numbered
from tensorloupe.checks.rules.screen import are_ordinary
from tensorloupe.checks.subject import Subject, Subjects, subject_of
from tensorloupe.checks.thresholds import DEFAULTS, Thresholds
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding, Severity
from tensorloupe.tensor.regions import Shape, unravel

TensorRule = Callable[[Subject, Thresholds], Iterator[Finding]]

_FEWEST_FOR_SPIKE = 64


def findings_about(tensor: Measured, thresholds: Thresholds = DEFAULTS) -> list[Finding]:
    if tensor.figures is None:
        message = f"{tensor.name} cannot be read. {tensor.problem}"
        return [Finding("unreadable", "critical", (tensor.name,), message)]
    subject = None if tensor.entry.is_traced else subject_of(tensor)  # Only the whole run tells.
    return judged(subject, thresholds) if subject else []


def judged(tensor: Subject, thresholds: Thresholds) -> list[Finding]:
    return thresholds.kept([finding for rule in _RULES for finding in rule(tensor, thresholds)])


def findings_in_each(tensors: Subjects, thresholds: Thresholds) -> list[Finding]:
    doubtful = tensors.where(~_are_clean(tensors, thresholds))
    return [finding for tensor in doubtful for finding in judged(tensor, thresholds)]


def without_findings(measured: Iterable[Measured], thresholds: Thresholds) -> set[str]:
    """Most of the names for which `findings_about` gives nothing, and far sooner."""
    tensors = Subjects(measured)
    clean = compress(tensors.measured, _are_clean(tensors, thresholds).tolist())
    return {tensor.name for tensor in clean}


def _are_clean(tensors: Subjects, thresholds: Thresholds) -> Array:
    """Surely so. None is, while there is a rule that the screen does not answer for."""
    return are_ordinary(tensors, thresholds) & all(rule in _SCREENED for rule in _RULES)


def located(count: int, noun: str, position: int, shape: Shape) -> str:
    """3 NaN values, the first at [2, 5]."""
    return text.counted(count, noun) + _where(count, position, shape)


def _where(count: int, position: int, shape: Shape) -> str:
    where = f", {'the first ' if count > 1 else ''}at {text.index(unravel(position, shape))}"
    return where if shape else ""


def _nan(tensor: Subject, thresholds: Thresholds) -> Iterator[Finding]:
    if (at := tensor.summary.nan_at) is not None:
        count, shape = tensor.stats.nan_count, tensor.shape
        told = f"holds {text.counted(count, 'NaN value')}"
        where = _where(count, at, shape) + _in_experts(tensor)
        detail = f"{where}. NaN usually comes from a step that diverged."
        yield tensor.finding("nan", "critical", told, unravel(at, shape), detail=detail)


def _inf(tensor: Subject, thresholds: Thresholds) -> Iterator[Finding]:
    if (at := tensor.summary.inf_at) is None:
        return
    severity: Severity = "critical"
    noun, cause = "infinite value", "Inf usually comes from an overflow, often in float16."
    if _is_mask(tensor):
        severity, noun, cause = "info", "−Inf value", "That is normal for a mask."
    elif tensor.part.suggests(Hint.OBSERVER) and not tensor.stats.finite_count:
        severity, cause = "info", "That is normal for an observer that has seen no data yet."
    elif tensor.part.is_batch_counter:
        severity, cause = "info", "This counter overflows when cast to float16, and does no harm."
    elif tensor.stats.count == 1 and tensor.part.suggests(Hint.BEST_SCORE):
        severity, cause = "info", "That is normal for a best score before the first evaluation."
    elif _is_graph_constant(tensor):
        severity, cause = "info", "That is normal for a constant with which a graph masks or clips."
    count, shape = tensor.stats.inf_count, tensor.shape
    told, detail = (
        f"holds {text.counted(count, noun)}",
        f"{_where(count, at, shape)}{_in_experts(tensor)}. {cause}",
    )
    yield tensor.finding("inf", severity, told, unravel(at, shape), detail=detail)


def _in_experts(tensor: Subject) -> str:
    odd = tensor.measured.odd_rows if tensor.part.is_stack(tensor.shape) else None
    return f", in {numbered('expert', odd.broken)}" if odd and odd.broken else ""


def _is_mask(tensor: Subject) -> bool:
    """Its infinities are all negative, and it is called a mask or holds nothing else but zeros."""
    stats = tensor.stats
    if stats.nan_count or tensor.summary.negative_inf_count != stats.inf_count:
        return False
    return tensor.part.suggests(Hint.MASK) or 0 < stats.finite_count == stats.zero_count


def _is_graph_constant(tensor: Subject) -> bool:
    """An ONNX node's operand that is not learned, and is one infinity or nothing but −Inf."""
    is_operand = tensor.measured.entry.is_operand
    is_filled = tensor.stats.count in (1, tensor.summary.negative_inf_count)
    return is_operand and is_filled and tensor.purpose in (Purpose.FIXED, Purpose.DATA)


def _extreme(tensor: Subject, thresholds: Thresholds) -> Iterator[Finding]:
    stats, purpose = tensor.stats, tensor.purpose
    if purpose in (Purpose.FIXED, Purpose.CODES, Purpose.GRADIENT) or not stats.max_abs:
        return
    peak, std = stats.max_abs, stats.std or 0.0
    is_moment = purpose is Purpose.MOMENT  # Variances and second moments are squares.
    limit = thresholds.extreme * thresholds.extreme if is_moment else thresholds.extreme
    cause = "training that is diverging, or from bytes read as the wrong type"
    if peak > limit:
        seen = f"beyond ±{limit:g}"
    elif std > thresholds.extreme_std and not is_moment:
        seen = (
            f"and its standard deviation of {text.number(std)} is above {thresholds.extreme_std:g}"
        )
    elif (spike := _spike(tensor, peak)) > thresholds.spike:
        seen = f"{spike:,.0f} times the size of its other values"
        cause = "a flipped bit or a bad write"
    else:
        return
    if _is_finite_mask(tensor):
        return
    summary = tensor.summary
    value, at = (stats.max, summary.max_at) if stats.max == peak else (stats.min, summary.min_at)
    index = unravel(at or 0, tensor.shape)
    where = f" at {text.index(index)}" if index else ""
    that = "That"
    if purpose is Purpose.DATA:
        that = "Its name does not tell whether that is meant. In a weight, it"
    told = f"reaches {text.number(value)}{where}"
    detail = f", {seen}. {that} usually comes from {cause}."
    yield tensor.finding("extreme", "warning", told, index, detail=detail)


def _spike(tensor: Subject, peak: float) -> float:
    """The largest magnitude over the root mean square of the rest, where that means something."""
    stats = tensor.stats
    if tensor.purpose not in (*MATRICES, Purpose.SCALE):
        return 0.0
    if stats.finite_count - stats.zero_count < _FEWEST_FOR_SPIKE:
        return 0.0
    # Past this the rest is lost in rounding, and the ratio is only known to be at least so much.
    rest = max(((stats.l2_norm or 0.0) / peak) ** 2 - 1, 1e-15)
    return math.sqrt((stats.finite_count - stats.zero_count - 1) / rest)


def _is_finite_mask(tensor: Subject) -> bool:
    """Zeros, and one huge negative value that stands for −Inf."""
    stats = tensor.stats
    if tensor.purpose not in (Purpose.DATA, Purpose.BIAS) or stats.max != 0 or not stats.min:
        return False
    return math.isclose((stats.mean or 0.0) / stats.min, 1 - stats.zero_count / stats.finite_count)


def _flat(tensor: Subject, thresholds: Thresholds) -> Iterator[Finding]:
    """All zero, constant, or nearly so."""
    stats, purpose = tensor.stats, tensor.purpose
    if purpose not in (*MATRICES, Purpose.CODES) or not tensor.is_finite:
        return
    if purpose is Purpose.TABLE and tensor.shape[0] == 1:
        return
    if tensor.is_zero:
        severity: Severity = "warning"
        cause = "That usually comes from a weight that was never loaded, or a file left unfinished."
        if tensor.part.suggests(Hint.STARTS_AT_ZERO):
            severity, cause = "info", "Some models start it so; after training, it is a fault."
        yield tensor.finding("zero", severity, "is all zeros", detail=f". {cause}")
    elif tensor.is_constant:
        told = f"holds {text.number(stats.min)} everywhere"
        detail = (
            ", so all its units compute the same. That usually comes from a placeholder that was "
            "never overwritten."
        )
        yield tensor.finding("constant", "warning", told, detail=detail)
    elif purpose is not Purpose.CODES and (stats.std or 0.0) < thresholds.vanishing:
        told = f"has a standard deviation of {text.number(stats.std)}"
        detail = (
            f", below {thresholds.vanishing:g}. That usually comes from weight decay on a layer "
            "that gets no gradient, or from a scale applied twice."
        )
        yield tensor.finding("vanishing", "warning", told, detail=detail)


def _blended_positions(tensor: Subject, thresholds: Thresholds) -> Iterator[Finding]:
    """They should be 0, 1, 2 and so on, whose mean and spread are known exactly."""
    stats, count = tensor.stats, tensor.stats.count
    if not (tensor.purpose is Purpose.DATA and tensor.part.suggests(Hint.POSITIONS) and stats.std):
        return
    errors = (
        abs((stats.mean or 0) - (count - 1) / 2),
        abs(stats.std - math.sqrt((count**2 - 1) / 12)),
    )
    if 1e-12 * count < max(errors) < 0.5:
        told = "is not quite the whole numbers 0, 1, 2 and so on"
        detail = ". A loader truncates them. That usually comes from a merge, or a narrow type."
        yield tensor.finding("blended", "warning", told, detail=detail)


def _gradient(tensor: Subject, thresholds: Thresholds) -> Iterator[Finding]:
    if tensor.purpose is Purpose.GRADIENT:
        yield from norm_findings(tensor.name, tensor.name, tensor.stats, thresholds)


_SCREENED = (_nan, _inf, _extreme, _flat, dead_rows, experts, _blended_positions, _gradient)
"""These have nothing to say of tensors that `are_ordinary`."""
_RULES: tuple[TensorRule, ...] = (*_SCREENED,)
