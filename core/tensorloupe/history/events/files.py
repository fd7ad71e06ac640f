"""What went wrong with a run's files: copies of another step, and a resume that lost state."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tensorloupe.anatomy.names.reading import is_step_counter
from tensorloupe.history.events.course import Course
from tensorloupe.history.events.story import Event
from tensorloupe.history.events.thresholds import LEAST_FOR_COPY
from tensorloupe.tensor.findings import Severity


def copies(run: Course) -> Iterator[Event]:
    """Training never comes back to the very same figures, unless nothing changed in between."""
    if run.history.stepwise:
        return
    last = len(run.history.steps) - 1
    is_telling = run.learns & (np.fmax.reduce(run.figures["count"], 1) >= LEAST_FOR_COPY)
    moving = np.flatnonzero(is_telling & (run.changed > 0).any(1)).tolist()
    groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for row in moving:
        for columns in _equal_steps(run, row):
            groups[columns].append(row)
    for columns, rows in groups.items():
        is_whole, is_unbroken = (
            len(rows) == len(moving),
            len(columns) == 1 + columns[-1] - columns[0],
        )
        if is_unbroken and (not is_whole or columns[-1] == last):
            continue  # A pause of some weights, or a final model that is the last step.
        original = (
            columns[0] if is_unbroken else min(columns, key=lambda at: _misfit(run, rows, at))
        )
        for at in (each for each in columns if each != original):
            severity: Severity = "warning"
            cause = (
                "That usually comes from files that were mixed up as they were saved or uploaded."
            )
            if is_whole and at == last:
                severity, cause = "info", "That is normal if the best step is loaded at the end."
            did = f"at {{}} held the same values as step {run.history.steps[original].number:,}"
            yield run.event("copy", severity, rows, at, did, cause)


def _equal_steps(run: Course, row: int) -> Iterator[tuple[int, ...]]:
    figures = (run.figures[key][row].tolist() for key in ("l2_norm", "mean", "std"))
    steps = defaultdict(list)
    for at, seen in enumerate(zip(*figures, strict=True)):
        if seen[2] > 0:  # Not NaN either.
            steps[seen].append(at)
    for group in (each for each in steps.values() if each[1:]):
        # Values that only changed places keep their figures.
        if not any(b == a + 1 and run.changed[row, b] > 0 for a, b in pairwise(group)):
            yield tuple(group)


def _misfit(run: Course, rows: list[int], at: int) -> float:
    """How far a step is from its nearer neighbour. A copy is far from both."""
    changes = run.figures["rel_change"][rows, at : at + 2]
    sizes = [np.median(each[each > 0]) for each in changes.T if (each > 0).any()]
    return float(min(sizes, default=np.inf))


def restarts(run: Course) -> Iterator[Event]:
    """An optimizer counts its steps, and begins again if its state is lost."""
    history = run.history
    rows = [row for row, name in enumerate(history.names) if is_step_counter(name)]
    counts = run.figures["max"][rows]
    gaps = np.diff([step.number for step in history.steps])
    has_moved = (run.changed[run.learns, 1:] > 0).any(0)
    before, after = counts[:, :-1], counts[:, 1:]
    fell = (after < before) | ((after == before) & (after == gaps) & has_moved)
    for at in np.flatnonzero(2 * fell.sum(0) > len(rows)).tolist() if not history.stepwise else ():
        (first, *_) = group = np.flatnonzero(fell[:, at]).tolist()
        seen = f"The count went from {before[first, at]:,.0f} to {after[first, at]:,.0f}."
        cause = "That usually comes from a resume that dropped the optimizer's state."
        did = "started again from zero before {}"
        yield run.event(
            "reset", "warning", [rows[each] for each in group], at + 1, did, seen, cause
        )
