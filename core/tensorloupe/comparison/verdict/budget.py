"""The user's limit on a pair's relative change, which no explanation lifts."""

import math
from dataclasses import replace

from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding, gravest_first


def held_to(comparison: Comparison, budget: float) -> Comparison:
    """With a finding of the kind `over_budget`, if a pair is."""
    over = sorted((p for p in comparison.pairs if _error(p) > budget), key=_error, reverse=True)
    if not over:
        return comparison
    worst = text.percent(over[0].distance) if over[0].distance else "an amount that has no share"
    message = (
        f"{text.counted(len(over), 'pair is', 'pairs are')} over the budget of {100 * budget:g} %: "
        f"{over[0].match.a} differs by {worst}."
    )
    finding = Finding("over_budget", "warning", tuple(pair.match.a for pair in over), message)
    return replace(comparison, findings=gravest_first((finding, *comparison.findings)))


def _error(pair: Pair) -> float:
    """A change of zeros, or to NaN, is larger than any share."""
    if (d := pair.difference) is None or not d.changed.total:
        return 0.0
    return math.inf if d.rel_l2 is None or d.new_nan.total or d.new_inf.total else d.rel_l2
