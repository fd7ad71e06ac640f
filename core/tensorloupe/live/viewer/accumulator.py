"""From batches of rows and alerts to a history, in bounded memory however long the run."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from tensorloupe.anatomy.names.regimes import ACTIVATIONS, GRADIENTS, Regime
from tensorloupe.history.events.rules import reviewed
from tensorloupe.history.events.story import Event
from tensorloupe.history.figures import FIGURES, History, Step
from tensorloupe.live.rows.batch import Batch
from tensorloupe.live.rows.series import ROW, joined
from tensorloupe.live.rows.survivors import onsets, spaced
from tensorloupe.live.viewer.alerts import alert_events
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding, gravest_first
from tensorloupe.tensor.names import glob_matcher

MOST_STEPS = 2000
MOST_NAMES = 20_000
_LEAST_STEPS = 100
_CELLS = 400_000
"""Names times steps, which a large model's history keeps to by having fewer steps."""
_SLACK_ROWS = 1 << 16
_MOST_ALERTS = 10_000
"""Of each severity, so that endless warnings leave room for the NaN."""
_AROUND = 8
"""How many steps stay on either side of a fault, for the rules to find it again."""


def series_matcher(filters: Sequence[str]) -> Callable[[str], bool]:
    """A pattern for a weight or module also takes its gradients and activations."""
    matches = glob_matcher(filters)
    return lambda name: (
        not filters
        or any(matches(name.removeprefix(part)) for part in ("", GRADIENTS, ACTIVATIONS))
    )


class Accumulator:
    """It keeps real steps, never averages: evenly spaced ones, the latest, and those of faults."""

    def __init__(self, name: str, filters: Sequence[str] = ()) -> None:
        self._name, self._matches = name, series_matcher(filters)
        self._places: dict[str, int] = {}
        self._regimes: list[Regime] = []
        self._parts: list[Array] = [np.empty(0, ROW)]
        self._size = 0
        self._stride = 1
        self._alerts: list[Finding] = []
        self._severities: Counter[str] = Counter()
        self._notes: list[Event] = []
        self.last_step: int | None = None
        """Of all series, whatever the filters."""

    def add(self, batch: Batch) -> None:
        for alert in batch.alerts:
            is_wanted = not alert.tensors or any(map(self._matches, alert.tensors))
            if is_wanted and self._severities[alert.severity] < _MOST_ALERTS:
                self._severities[alert.severity] += 1
                self._alerts.append(alert)
        if not len(batch.rows):
            return
        self.last_step = max(int(batch.rows["step"].max()), self.last_step or 0)
        places = np.array(list(map(self._place, batch.names, batch.regimes)))[batch.rows["series"]]
        rows = batch.rows.compress(places >= 0)
        rows["series"] = places[places >= 0]
        self._parts.append(rows)
        self._size += len(rows)
        if self._size > len(self._places) * self._most_steps + _SLACK_ROWS:
            self._thin()

    def note(self, finding: Finding, clause: str = "") -> None:
        if Event(finding, clause) not in self._notes:
            self._notes.append(Event(finding, clause))

    def go_back(self, step: int) -> list[Finding]:
        """Forgets that step and those after it, and returns the faults that lay there."""
        self._thin()
        found = gravest_first(self._review(rows := self._rows()).findings)
        self._keep(rows[rows["step"] < step])
        self._alerts = [alert for alert in self._alerts if (alert.step or 0) < step]
        self.last_step = step - 1
        notes = {note.finding for note in self._notes}
        return [
            f for f in found if (f.step or 0) >= step and f.severity != "info" and f not in notes
        ]

    def history(self) -> History:
        self._thin()
        return self._review(self._rows())

    def _place(self, name: str, regime: Regime) -> int:
        if name not in self._places and self._matches(name):
            if len(self._places) == MOST_NAMES:
                message = f"Only the first {MOST_NAMES:,} series are shown. Filter to see others."
                self.note(Finding("steps", "info", (), message))
                return -1
            self._places[name] = len(self._regimes)
            self._regimes.append(regime)
        return self._places.get(name, -1)

    @property
    def _most_steps(self) -> int:
        return min(max(_CELLS // max(len(self._places), 1), _LEAST_STEPS), MOST_STEPS)

    def _rows(self) -> Array:
        if len(self._parts) > 1:
            self._keep(joined(self._parts))
        return self._parts[0]

    def _keep(self, rows: Array) -> None:
        self._parts, self._size = [rows], len(rows)

    def _thin(self) -> None:
        rows, most = self._rows(), self._most_steps
        steps = np.unique(rows["step"])
        if len(steps) <= most:
            return
        faults = np.unique(rows["step"][onsets(rows)])[: most // 16]
        fixed = [steps[-(most // 16) :], faults]
        # Series that share no steps would make a table that is vast and empty.
        if len(steps) * len(self._places) <= 4 * max(len(rows), _CELLS):
            fixed.append(_landmarks(self._review(rows))[: most // 3])
        while len(even := np.unique(rows["step"][spaced(rows, self._stride)])) > most // 2:
            if self._stride > steps[-1]:
                even = even[:: -(-len(even) // (most // 2))]
                break
            self._stride *= 2
        self._keep(rows.compress(np.isin(rows["step"], np.concatenate([even, *fixed]))))

    def _review(self, rows: Array) -> History:
        alerts = list(alert_events(self._alerts))
        alerted = [event.finding.step for event in alerts if event.finding.step is not None]
        steps = np.union1d(rows["step"], np.array(alerted, np.int64))
        used, series = np.unique(rows["series"], return_inverse=True)
        table = _table(rows, series, np.searchsorted(steps, rows["step"]), (len(used), len(steps)))
        is_sample = (rows["sampled"] > 0) & (rows["sampled"] < rows["count"])
        names = list(self._places)
        bare = History(
            self._name,
            tuple(Step(number, f"step {number:,}") for number in steps.tolist()),
            tuple(names[place] for place in used.tolist()),
            dict(zip(FIGURES, table, strict=True)),
            regimes=tuple(self._regimes[place] for place in used.tolist()),
            estimated=tuple(np.isin(used, rows["series"][is_sample]).tolist()),
            stepwise=True,
        )
        return reviewed(bare, [*alerts, *self._notes])


def _table(rows: Array, series: Array, columns: Array, shape: tuple[int, int]) -> Array:
    derived = {
        "max_abs": np.fmax(np.abs(rows["min"]), np.abs(rows["max"])),
        "changed_count": np.where(rows["rel_change"] == 0, 0.0, np.nan),
    }
    table = np.full((len(FIGURES), shape[0] * shape[1]), np.nan)
    cells = series * shape[1] + columns
    for figure, key in zip(table, FIGURES, strict=True):
        figure[cells] = derived[key] if key in derived else rows[key]
    table[np.isinf(table)] = np.nan
    table.setflags(write=False)
    return table.reshape(len(FIGURES), *shape)


def _landmarks(history: History) -> Array:
    """The steps that the findings rest on, those that matter most first."""
    numbers = np.array([step.number for step in history.steps])
    rows = {name: row for row, name in enumerate(history.names)}
    dated = [f for f in gravest_first(history.findings) if f.kind not in ("drift", "frozen")]
    starts = np.searchsorted(numbers, [f.step for f in dated if f.step is not None])
    tops = [
        np.nan_to_num(history.figures["l2_norm"][rows[name]]).argmax()
        for finding in dated
        for name in finding.tensors[:1]
        if name in rows
    ]
    near = (starts + sign * distance for distance in range(1, _AROUND + 1) for sign in (-1, 1))
    columns = np.concatenate([starts, np.array(tops, int), *near]).clip(0, len(numbers) - 1)
    landmarks: Array = numbers[list(dict.fromkeys(columns.tolist()))]
    return landmarks
