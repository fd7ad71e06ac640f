"""A run's rows and alerts in the order they came, for viewers and the recorder to catch up on."""

import time
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from tensorloupe.anatomy.names.regimes import ACTIVATIONS, GRADIENTS, Regime
from tensorloupe.live.inspector.config import InspectorConfig
from tensorloupe.live.rows.batch import Batch, Cursor
from tensorloupe.live.rows.series import ROW
from tensorloupe.live.rows.survivors import onsets, spaced
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding

CAPACITY = 1 << 16
"""Rows, unless `_LEAST_STEPS` of a large model take more. Until someone reads, a few short
series take less."""
BATCH_ROWS = 1 << 14
_LEAST_STEPS = 128
_MOST_ROWS = 1 << 19


class Journal:
    """Once full, it thins its older half, so a viewer that comes late still sees the whole run.

    The store's lock guards it.
    """

    def __init__(self, config: InspectorConfig, most_alerts: int) -> None:
        self._config, self._most_alerts = config, most_alerts
        self.is_read = False
        self._rows_added = self._alerts_added = 0
        self.clear()

    def clear(self) -> None:
        """Cursors stay valid."""
        self._rows: Array = np.empty(0, ROW)
        self._size = 0
        self._capacity = 0
        self._stride = 1
        self._places: dict[str, int] = {}
        self._series: list[tuple[str, Regime]] = []
        self._alerts: list[tuple[int, Finding]] = []

    def add(self, names: Sequence[str], rows: Array, regimes: Sequence[Regime] | None) -> Array:
        """The rows as they are kept, numbered and dated. The next call may change them."""
        count = len(rows)
        if len(names) != count:
            raise ValueError("Each row needs one name.")
        if self._size + count > len(self._rows):
            self._make_room(count)
        known = self._places
        for at, name in enumerate(names):
            if name not in known:
                known[name] = len(self._series)
                self._series.append((name, _regime(name, regimes[at] if regimes else "state")))
        added = self._rows[self._size : self._size + count]
        added[:] = rows
        added["series"] = [known[name] for name in names]
        added["sequence"] = np.arange(self._rows_added + 1, self._rows_added + count + 1)
        added["time"] = time.time()
        self._rows_added += count
        self._size += count
        return added

    def add_alert(self, alert: Finding) -> None:
        """The first tell the cause and the last the present, so those between them go."""
        self._alerts_added += 1
        self._alerts.append((self._alerts_added, alert))
        if len(self._alerts) > self._most_alerts:
            del self._alerts[self._most_alerts // 2]

    def since(self, cursor: Cursor) -> Batch:
        self.is_read = True
        held = self._rows[: self._size]
        start = bisect_right(held["sequence"], cursor[0])
        rows = held[start : start + BATCH_ROWS].copy()
        more = start + BATCH_ROWS < self._size
        used, rows["series"] = np.unique(rows["series"], return_inverse=True)
        series = [self._series[place] for place in used.tolist()]
        return Batch(
            tuple(name for name, _ in series),
            tuple(regime for _, regime in series),
            rows,
            tuple(alert for number, alert in self._alerts if number > cursor[1]),
            (int(rows["sequence"][-1]) if more else self._rows_added, self._alerts_added),
            more,
        )

    def _make_room(self, count: int) -> None:
        names = max(min(len(self._series), self._config.max_tracked_tensors), count)
        modest = self._config.max_series_length * names
        usual = CAPACITY if self.is_read else min(modest, CAPACITY)
        self._capacity = max(self._capacity, usual, min(_LEAST_STEPS * count, _MOST_ROWS))
        if self._size + count > self._capacity:
            self._thin()
        needed = self._size + count
        if needed > len(self._rows):
            grown = np.empty(max(needed, min(4 * needed, self._capacity)), ROW)
            grown[: self._size] = self._rows[: self._size]
            self._rows = grown

    def _thin(self) -> None:
        rows, half, room = self._rows[: self._size], self._size // 2, self._capacity // 4
        old = rows[:half]
        while True:
            stays = spaced(old, self._stride)
            if stays.sum() <= room or self._stride > old["step"].max(initial=0):
                break
            self._stride *= 2
        stays[onsets(old)] = True
        # Where ever new names come, no stride helps, and the oldest must go.
        places = np.flatnonzero(stays)[-(room + room // 2) :]
        kept = rows.take(np.concatenate([places, np.arange(half, self._size)]))
        used, kept["series"] = np.unique(kept["series"], return_inverse=True)
        self._series = [self._series[place] for place in used.tolist()]
        self._places = {name: place for place, (name, _) in enumerate(self._series)}
        self._size = len(kept)
        self._rows[: self._size] = kept


def _regime(name: str, given: Regime) -> Regime:
    if name.startswith(GRADIENTS):
        return "gradient"
    return "activation" if name.startswith(ACTIVATIONS) else given
