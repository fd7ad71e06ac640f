"""Findings about one name's series."""

from collections.abc import Iterator

import numpy as np

from tensorloupe.history.events import series
from tensorloupe.history.events.thresholds import EXPLOSION_FACTOR
from tensorloupe.live.thresholds import LEARNED_MOVE, SMALL_SIZE
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Facts, Finding, FindingKind, stated
from tensorloupe.tensor.regions import Shape

KINDS = ("jump", "drift")

_NON_FINITE: tuple[tuple[FindingKind, str, str], ...] = (
    ("nan", "NaN value", "NaN usually comes from a step that diverged."),
    ("inf", "infinite value", "Inf usually comes from an overflow, often in float16."),
)


def non_finite(name: str, step: int, stats: TensorStats) -> Iterator[Finding]:
    """From statistics alone, which do not tell where the values lie."""
    for kind, noun, cause in _NON_FINITE:
        if count := getattr(stats, f"{kind}_count"):
            seen = f"{name} holds {text.counted(count, noun)}"
            facts = Facts((seen,), (f". {cause}",), starts_with_name=True)
            yield stated(kind, "critical", (name,), facts, step)


@np.errstate(over="ignore")
def shifts(name: str, rows: Array, shape: Shape) -> list[Finding]:
    """Jumps and drift of the mean and of the root mean square, in order of step."""
    steps, means, stds = rows["step"].tolist(), rows["mean"], rows["std"]
    sizes = np.hypot(means, stds)
    jumps: dict[int, Finding] = {}
    # A jump of the mean moves the size too, and is told as the former.
    for figure, values in ("mean", means), ("root mean square", sizes):
        for jump in series.jumps(values, sizes):
            step = steps[jump.start]
            seen = f"The {figure} of {name} jumped {_span(jump)} at step ", step
            facts = Facts(seen).followed_by(
                "That usually comes from a bad batch, a change of learning rate, or weights that "
                "were reloaded."
            )
            jumps.setdefault(step, stated("jump", "warning", (name,), facts, step))

    drifts = []
    floor = SMALL_SIZE if sizes.size and sizes[0] < SMALL_SIZE and not sizes[-1] < sizes[0] else 0.0
    rank = sum(length > 1 for length in shape)
    if drift := series.mean_drift(means, stds, floor):
        is_far = rank > 1 or abs(drift.after) - abs(drift.before) > LEARNED_MOVE
        drifts.append(_drift(name, "mean", drift, steps, is_far))
    elif drift := series.size_drift(sizes, floor):
        low, high = sorted(max(size, floor) for size in (drift.before, drift.after))
        # A single number that falls is usually a loss.
        is_usual = rank < 2 and high <= LEARNED_MOVE if drift.after > drift.before else rank == 0
        is_far = high >= EXPLOSION_FACTOR * low and not is_usual
        drifts.append(_drift(name, "root mean square", drift, steps, is_far))
    return sorted([*jumps.values(), *drifts], key=lambda finding: finding.step or 0)


def _drift(name: str, figure: str, drift: series.Shift, steps: list[int], is_far: bool) -> Finding:
    first, last = steps[drift.start], steps[drift.end]
    cause = "That much is common in healthy training."
    if is_far:
        cause = (
            "That usually comes from too high a learning rate, too much or too little weight "
            "decay, or data that changes."
        )
    seen = f"The {figure} of {name} drifted {_span(drift)} between steps ", first, " and ", last
    facts = Facts(seen).followed_by(cause)
    return stated("drift", "warning" if is_far else "info", (name,), facts, first)


def _span(shift: series.Shift) -> str:
    return f"from {text.number(shift.before)} to {text.number(shift.after)}"
