"""What the rules share about one history, each part worked out when it is first wanted."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from tensorloupe.anatomy.names.regimes import GRADIENTS, LEARNING, Regime
from tensorloupe.history.events import series
from tensorloupe.history.events.series import Shift
from tensorloupe.history.events.story import Event, message, subject
from tensorloupe.history.events.thresholds import (
    EXPLOSION_FACTOR,
    FLOORS,
    FROM_NOTHING,
    LEVEL_TOLERANCE,
    MOST_OF_MODEL,
    SPARSE_SHARE,
)
from tensorloupe.history.figures import History, Step
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding, FindingKind, Severity

_LED = ("explosion", "surge", "drift")
"""The kinds whose first tensor is the worst or the earliest, and so worth naming in the story."""


class Course:
    def __init__(self, history: History) -> None:
        regimes = history.regimes
        self.history, self.figures, self.regimes = history, history.figures, regimes
        self.judged = np.array([regime in FLOORS for regime in regimes], bool)
        self.learns = np.array([regime in LEARNING for regime in regimes], bool)

    @cached_property
    def broken(self) -> Array:
        broken: Array = (self.figures["nan_count"] > 0) | (self.figures["inf_count"] > 0)
        broken[~self.judged] = False
        return broken

    @cached_property
    def changed(self) -> Array:
        """Above 0 where a tensor changed, and NaN where that is not known."""
        counts = self.figures["changed_count"]
        return np.where(np.isnan(counts), self.figures["rel_change"], counts)

    @cached_property
    def never_moved(self) -> Array:
        """The finite weights in which two steps or more have shown no change."""
        # Where a change could not be measured, the statistics still tell that there was one.
        high, low = np.fmax.reduce(self.rms, 1), np.fmin.reduce(self.rms, 1)
        is_level = high <= low * (1 + LEVEL_TOLERANCE)
        is_seen_again = (np.isfinite(self.rms).sum(1) > 1) | (self.changed == 0).any(1)
        has_moved = (self.changed > 0).any(1) | self.broken.any(1)
        still: Array = self.learns & is_level & is_seen_again & ~has_moved
        return still

    @cached_property
    def is_seen_well(self) -> Array:
        """False where a sample may miss all that moves, as with an embedding's few used rows."""
        history, seen = self.history, self.learns.copy()
        rows = {name: row for row, name in enumerate(history.names)}
        for row in np.flatnonzero(history.estimated).tolist():
            if (gradient := rows.get(GRADIENTS + history.names[row])) is not None:
                zeros, count = (self.figures[key][gradient] for key in ("zero_count", "count"))
                seen[row] &= (zeros < SPARSE_SHARE * count).any()
        return seen

    @cached_property
    def rms(self) -> Array:
        return np.hypot(self.figures["mean"] / 2, self.figures["std"] / 2) * 2

    @cached_property
    def explosions(self) -> dict[int, Shift]:
        found = {}
        high, low = np.fmax.reduce(self.rms, 1), np.fmin.reduce(self.rms, 1)
        suspects = high / EXPLOSION_FACTOR >= np.fmax(low, min(FLOORS.values()))
        for row in np.flatnonzero(suspects & self.judged).tolist():
            if shift := series.explosion(self.rms[row], FLOORS[self.regime(row)]):
                found[row] = shift
        return found

    @cached_property
    def calm(self) -> int:
        """How many steps came before any weight exploded or broke. What follows is an effect."""
        broke = series.first_positive(self.broken[self.learns].sum(0))
        starts = [shift.start for row, shift in self.explosions.items() if self.learns[row]]
        return min([*starts, len(self.history.steps) if broke is None else broke])

    @property
    def ruined(self) -> frozenset[int]:
        is_ruined = self.broken[self.learns].sum(0) > MOST_OF_MODEL * self.learns.sum()
        return frozenset(step.number for step in compress(self.history.steps, is_ruined))

    def last_whole(self, before: int) -> Step | None:
        """That is still on disk."""
        steps = reversed(self.history.steps[:before])
        return next((s for s in steps if s.source and not (s.problem or s.pending)), None)

    def name(self, row: int) -> str:
        name = self.history.names[row]
        return f"{name} ({note})" if (note := self.history.notes.get(name)) else name

    def regime(self, row: int) -> Regime:
        sizes = self.rms[row][np.isfinite(self.rms[row])]
        is_small = self.regimes[row] == "weight" and sizes.size and sizes[0] < FROM_NOTHING
        return "offset" if is_small else self.regimes[row]

    def event(
        self,
        kind: FindingKind,
        severity: Severity,
        rows: Sequence[int],
        at: int,
        did: str,
        *more: str,
    ) -> Event:
        """`did` says what the tensors did, with {} for the step."""
        group = tuple(self.history.names[row] for row in rows)
        number = self.history.steps[at].number
        everyone, happened = self.history.names, did.format(f"step {number:,}")
        leader = self.name(rows[0]) if kind in _LED else ""
        plain = subject(group, everyone, leader if len(group) <= 2 else "")
        told = message(f"{plain} {happened}", group, *more)
        clause = f"{subject(group, everyone, leader)} {happened}"
        return Event(Finding(kind, severity, group, told, number), clause)
