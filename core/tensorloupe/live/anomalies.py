"""Findings about one name's series."""

from collections.abc import Iterator

import numpy as np

from tensorloupe.history import series
from tensorloupe.measure.stats import TensorStats
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding

# Biases and LoRA's second matrix start at zero, and grow by any factor while they are still small.
_SMALL = 0.02

_NON_FINITE = (
    ("nan", "NaN value", "NaN usually comes from a step that diverged."),
    ("inf", "infinite value", "Inf usually comes from an overflow, often in float16."),
)


def non_finite(name: str, step: int, stats: TensorStats) -> Iterator[Finding]:
    """From statistics alone, which do not tell where the values lie."""
    for kind, noun, cause in _NON_FINITE:
        if count := getattr(stats, f"{kind}_count"):
            message = f"{name} holds {text.counted(count, noun)}. {cause}"
            yield Finding(kind, "critical", (name,), message, step)


@np.errstate(over="ignore")
def shifts(name: str, rows: Array) -> list[Finding]:
    """Jumps and drift of the mean and of the root mean square, in order of step."""
    steps, means, stds = rows["step"].tolist(), rows["mean"], rows["std"]
    sizes = np.hypot(means, stds)
    found: dict[tuple[str, int], Finding] = {}
    # A jump of the mean moves the size too, and is told as the former.
    for figure, values in ("mean", means), ("root mean square", sizes):
        for jump in series.jumps(values, sizes):
            step = steps[jump.start]
            message = (
                f"The {figure} of {name} jumped {_span(jump)} at step {step:,}. That usually "
                "comes from a bad batch, a change of learning rate, or weights that were reloaded."
            )
            found.setdefault(("jump", step), Finding("jump", "warning", (name,), message, step))

    floor = _SMALL if sizes.size and sizes[0] < _SMALL and not sizes[-1] < sizes[0] else 0.0
    for figure, drift in (
        ("mean", series.mean_drift(means, stds, floor)),
        ("root mean square", series.size_drift(sizes, floor)),
    ):
        if drift:
            step = steps[drift.start]
            message = (
                f"The {figure} of {name} drifted {_span(drift)} between steps {step:,} and "
                f"{steps[drift.end]:,}. That usually comes from too high a learning rate, too "
                "much or too little weight decay, or data that changes."
            )
            found["drift", step] = Finding("drift", "warning", (name,), message, step)
            break
    return sorted(found.values(), key=lambda finding: finding.step or 0)


def _span(shift: series.Shift) -> str:
    return f"from {text.number(shift.before)} to {text.number(shift.after)}"
