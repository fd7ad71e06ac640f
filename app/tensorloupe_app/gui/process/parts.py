"""A process's history holds weights, gradients and activations. A page shows one of these."""

from dataclasses import replace

import numpy as np

from tensorloupe.anatomy.names.regimes import ACTIVATIONS, GRADIENTS
from tensorloupe.history.figures import History, Step
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.names import SEPARATORS

PARTS = {"": "Weights", "gradients": "Gradients", "activations": "Activations"}
"""As a source names them, with their titles."""
ELSEWHERE = "\0"
"""Names the series of other parts. They stay in the history, which spares copying its figures."""


def split(series: str) -> tuple[str, str]:
    """A series' part, and its name there."""
    for prefix in (GRADIENTS, ACTIVATIONS):
        if series.startswith(prefix):
            return prefix.rstrip("/"), series.removeprefix(prefix)
    return "", series


def finding_in(finding: Finding, part: str) -> Finding:
    """With only that part's tensors."""
    names = tuple(name for own, name in map(split, finding.tensors) if own == part)
    return replace(finding, tensors=names)


def history_in(history: History, part: str, step_now: int) -> History:
    """With every finding. Until a step has been measured, `step_now` stands in for one."""
    findings = tuple(finding_in(finding, part) for finding in history.findings)
    if not history.steps:
        return History(history.name, (Step(step_now, "", pending=True),), findings=findings)
    names = tuple(name if own == part else ELSEWHERE for own, name in map(split, history.names))
    return replace(history, names=names, findings=findings)


def latest_whole(history: History) -> int:
    """The last column, unless that step is still being measured and has nothing to tell yet."""
    last = len(history.steps) - 1
    if not (last and history.names) or history.steps[last].number in (
        f.step for f in history.findings
    ):
        return last
    own = [name != ELSEWHERE for name in history.names]
    before, now = np.isfinite(history.figures["count"][:, -2:][own]).sum(axis=0)
    return last if now >= before else last - 1


def without_unfinished(history: History) -> History:
    if (stop := latest_whole(history) + 1) == len(history.steps):
        return history
    figures = {title: figure[:, :stop] for title, figure in history.figures.items()}
    return replace(history, steps=history.steps[:stop], figures=figures)


def identity(finding: Finding) -> tuple[object, ...]:
    """What stays the same while a finding is told anew with the figures of later steps."""
    return finding.kind, finding.severity, finding.tensors[:1]


def counterpart(name: str, names: dict[str, int]) -> int | None:
    """The row in another part that goes with a tensor: itself, its weight, or a module above."""
    above = [name[:at] for at in range(len(name) - 1, 0, -1) if name[at] in SEPARATORS]
    return next((names[n] for n in (name, f"{name}.weight", *above) if n in names), None)
