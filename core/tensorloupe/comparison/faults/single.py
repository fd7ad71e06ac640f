"""The rules about a pair. A new rule is one function, named in `_RULES`.

A finding names A's tensor. Only a positive sign of a mistake is critical: training is no fault.
"""

from collections.abc import Iterator

from tensorloupe.checks.rules.single import located
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.measure.difference.casts import MASK_MAGNITUDE, ONNX_HALF_LIMITS, top_of
from tensorloupe.measure.difference.figures import Difference, Tally
from tensorloupe.tensor.dtypes import Kind, as_reals, kind_of
from tensorloupe.tensor.findings import Finding, FindingKind, Severity
from tensorloupe.tensor.regions import unravel


def findings_about(pair: Pair) -> list[Finding]:
    if pair.match.obstacle:
        return []  # One finding tells of all that have the same.
    if pair.difference is None:
        name = pair.match.a
        message = f"{name} cannot be compared. {pair.reason}"
        if pair.unreadable:
            return [Finding("unreadable", "critical", (name,), message)]
        return [Finding("incomparable", "warning", (name,), message)]
    d, match = pair.difference, pair.match
    is_ordinary = d.finite_count == d.size and d.norm_b and match.left.dtype is match.right.dtype
    rules = _UNSCREENED if is_ordinary else _RULES
    return [finding for rule in rules for finding in rule(pair, d)]


def _non_finite(pair: Pair, difference: Difference) -> Iterator[Finding]:
    if difference.finite_count == difference.size:
        return
    name, shape = pair.match.a, pair.match.left.shape
    cases: tuple[tuple[Tally, FindingKind, Severity, str, str], ...] = (
        (difference.new_nan, "nan", "critical", "NaN value", "has, only in B,"),
        (difference.new_inf, "inf", "critical", "infinite value", "has, only in B,"),
        (difference.shared_nan, "nan", "warning", "NaN value", "has, in both A and B,"),
        (difference.shared_inf, "inf", "warning", "infinite value", "has, in both A and B,"),
        (difference.mended, "non_finite_in_a", "warning", "non-finite value", "has, only in A,"),
    )
    for (total, at), kind, severity, noun, verb in cases:
        if at is not None:
            message = f"{name} {verb} {located(total, noun, at, shape)}."
            if (kind, severity) == ("inf", "critical") and difference.casts:
                message += f" The cast to {pair.match.right.type_name} overflowed."
            yield Finding(kind, severity, (name,), message, index=unravel(at, shape))


def _zeroed(pair: Pair, difference: Difference) -> Iterator[Finding]:
    all_finite = difference.finite_count == difference.size
    if difference.size > 1 and all_finite and difference.norm_a and not difference.norm_b:
        name = pair.match.a
        if pair.status == "changed":
            yield Finding("zeroed", "critical", (name,), f"{name} is all zeros in B, but not in A.")
        else:
            message = f"{name} is all zeros in B: its values in A were too small to survive."
            yield Finding("zeroed", "warning", (name,), message)


def clipped(pair: Pair, difference: Difference) -> Iterator[Finding]:
    """A converter that saturates leaves no Inf to show that a cast overflowed."""
    name, a, b = pair.match.a, pair.match.left, pair.match.right
    narrows = a.dtype != b.dtype and kind_of(a.dtype) is kind_of(b.dtype) is Kind.FLOAT
    if pair.status != "changed" or difference.max_at is None or not narrows:
        return
    tops = [top_of(b.dtype)[0]]
    if "b" in pair.match.clamping and b.dtype == "float16":
        tops += (most for _, most in ONNX_HALF_LIMITS.values())
    if difference.norm_b < min(tops):
        return
    place = difference.max_at
    was, now = (float(abs(as_reals(side.run(place, place + 1))[0])) for side in (a, b))
    if now in tops and was > 1.01 * now:
        message = (
            f"{name} was clipped to ±{now:,g} by the cast to {b.type_name}: "
            f"in A it reaches {was:,g}. Keep this tensor in a wider type."
        )
        severity: Severity = "critical" if was < MASK_MAGNITUDE else "warning"
        yield Finding("clipped", severity, (name,), message, index=unravel(place, a.shape))


_SCREENED = (_non_finite, _zeroed, clipped)
"""These have nothing to say of finite values of one type, unless B's are all zero."""
_RULES = (*_SCREENED,)
_UNSCREENED = tuple(rule for rule in _RULES if rule not in _SCREENED)
"""So that a new rule sees every pair."""
