"""All that is known about a running program's tensors, within fixed bounds.

Every method is safe from any thread, reads no values, and returns what later calls do not change.
"""

import math
import threading
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple, TypeVar
from uuid import UUID

from tensorloupe.anatomy.names.regimes import GRADIENTS, Regime
from tensorloupe.live.inspector.config import InspectorConfig
from tensorloupe.live.inspector.journal import Journal
from tensorloupe.live.inspector.kept import Kept
from tensorloupe.live.inspector.records import (
    Dependency,
    Event,
    EventKind,
    Lifecycle,
    TensorComparison,
    TensorInfo,
)
from tensorloupe.live.rows.batch import START, Batch, Cursor
from tensorloupe.live.rows.series import Series, as_row
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding, gravest_first

T = TypeVar("T")

MOST_ALERTS = 1000
MOST_COMPARISONS = 1000
MOST_DEPENDENCIES = 10_000
MOST_EVENTS = 100
"""For each tensor."""
_EMPTIED_PER_SERIES = 8

DROPPED = (
    "tensors",
    "copies",
    "series",
    "series_points",
    "alerts",
    "comparisons",
    "dependencies",
    "events",
)


class Totals(NamedTuple):
    """The whole store at one moment."""

    tensors: tuple[TensorInfo, ...]
    alerts: tuple[Finding, ...]
    comparisons: tuple[TensorComparison, ...]
    counts: dict[str, int]
    memory: dict[str, int]
    dropped: dict[str, int]


@dataclass(slots=True)
class _Tracked:
    info: TensorInfo
    kept: Kept
    value_findings: tuple[Finding, ...]
    events: deque[Event] = field(default_factory=lambda: deque(maxlen=MOST_EVENTS))
    accesses: int = 0
    destroyed: bool = False


class Store:
    def __init__(self, config: InspectorConfig) -> None:
        self._config = config
        self._rate = Fraction(str(config.sampling_rate))  # So that 0.1 is every tenth call.
        # Reentrant, since a finalizer that reports a destroyed tensor may run at any point.
        self._lock = threading.RLock()
        self._tracked: OrderedDict[UUID, _Tracked] = OrderedDict()
        self._newest: dict[str, UUID] = {}
        self._copied: deque[_Tracked] = deque()
        self._copied_bytes = 0
        self._series: OrderedDict[str, Series] = OrderedDict()
        self._emptied: OrderedDict[str, Series] = OrderedDict()
        """Series that were dropped go on counting, or each of their steps would be step 0."""
        self._journal = Journal(config, MOST_ALERTS)
        self._alerts: deque[Finding] = deque(maxlen=MOST_ALERTS)
        self._comparisons: deque[TensorComparison] = deque(maxlen=MOST_COMPARISONS)
        self._dependencies: deque[Dependency] = deque(maxlen=MOST_DEPENDENCIES)
        self._recorded = 0
        self._dropped: Counter[str] = Counter()

    def clear(self) -> None:
        """Cursors stay valid."""
        with self._lock:
            for part in (self._tracked, self._newest, self._copied, self._series, self._dropped):
                part.clear()
            for log in (self._alerts, self._comparisons, self._dependencies):
                log.clear()
            self._emptied.clear()
            self._journal.clear()
            self._copied_bytes = self._recorded = 0

    # Tensors

    def next_step(self, name: str) -> int | None:
        """Counts a call for `name`. None if the sampling rate leaves it out."""
        with self._lock:
            step = self._count_call(name)
        return step if math.ceil((step + 1) * self._rate) > math.ceil(step * self._rate) else None

    def track(
        self, info: TensorInfo, kept: Kept, regime: Regime = "state", change: float | None = None
    ) -> None:
        """`kept.copy` must fit the budget. Older copies make room for it."""
        tracked = _Tracked(info, kept, info.findings)
        tracked.events.append(Event("created", info.time))
        row = as_row(info.stats, info.step, change)
        with self._lock:
            self._recorded += 1
            self._tracked[info.id] = tracked
            self._newest[info.name] = info.id
            if len(self._tracked) > self._config.max_tracked_tensors:
                self._forget_oldest()
            if kept.copy is not None:
                self._copied.append(tracked)
                self._copied_bytes += kept.copy.nbytes
                while self._copied_bytes > self._config.max_kept_bytes:
                    self._release_oldest_copy()
                    self._dropped["copies"] += 1
            self._extend(info.name, row, regime)
            self._trim_series(self._config.max_tracked_tensors)

    def set_gradients(self, id: UUID, stats: TensorStats, findings: Iterable[Finding]) -> None:
        with self._lock:
            tracked = self._known(id)
            every = gravest_first([*tracked.value_findings, *findings])
            tracked.info = replace(tracked.info, gradient_stats=stats, findings=every)
            self.append([GRADIENTS + tracked.info.name], as_row(stats, tracked.info.step))

    def add_event(self, id: UUID, kind: EventKind) -> None:
        with self._lock:
            tracked = self._known(id)
            self._log("events", tracked.events, Event(kind, time.time()))
            tracked.accesses += kind == "accessed"
            tracked.destroyed |= kind == "destroyed"

    def access(self, id: UUID | None) -> TensorInfo | None:
        """The one way to read that counts as an access."""
        with self._lock:
            if id is None or (tracked := self._tracked.get(id)) is None:
                return None
            tracked.accesses += 1
            return tracked.info

    def tensor(self, id: UUID) -> tuple[TensorInfo, Kept]:
        """Raises `Error` for an unknown id."""
        with self._lock:
            tracked = self._known(id)
            return tracked.info, tracked.kept

    def tensors(self) -> list[tuple[TensorInfo, Kept]]:
        """Oldest first."""
        with self._lock:
            return [(tracked.info, tracked.kept) for tracked in self._tracked.values()]

    def access_counts(self) -> list[tuple[TensorInfo, int]]:
        with self._lock:
            return [(tracked.info, tracked.accesses) for tracked in self._tracked.values()]

    def newest(self, name: str) -> UUID | None:
        with self._lock:
            return self._newest.get(name)

    def newest_tensor(self, name: str) -> tuple[TensorInfo, Kept] | None:
        with self._lock:
            return self.tensor(self._newest[name]) if name in self._newest else None

    def lifecycle(self, id: UUID) -> Lifecycle | None:
        with self._lock:
            tracked = self._tracked.get(id)
            return Lifecycle(tuple(tracked.events), tracked.accesses) if tracked else None

    def _known(self, id: UUID) -> _Tracked:
        if (tracked := self._tracked.get(id)) is None:
            limit = self._config.max_tracked_tensors
            raise Error(f"No tensor has the id {id}. Only the newest {limit:,} are tracked.")
        return tracked

    def _forget_oldest(self) -> None:
        id, tracked = self._tracked.popitem(last=False)
        self._dropped["tensors"] += 1
        if self._newest[tracked.info.name] == id:
            del self._newest[tracked.info.name]
        if tracked.kept.copy is not None:
            self._release_oldest_copy()

    def _release_oldest_copy(self) -> None:
        tracked = self._copied.popleft()
        assert tracked.kept.copy is not None
        self._copied_bytes -= tracked.kept.copy.nbytes
        tracked.kept = Kept(tracked.kept.sample)

    # Series

    def append(
        self, names: Sequence[str], rows: Array, regimes: Sequence[Regime] | None = None
    ) -> None:
        """One `ROW` for each name, for viewers and recordings. A name's first regime stays."""
        with self._lock:
            self._journal.add(names, rows, regimes)

    def since(self, cursor: Cursor = START) -> Batch:
        """The next rows and alerts, a bounded number at a time."""
        with self._lock:
            return self._journal.since(cursor)

    def expect_reader(self) -> None:
        """Keeps more rows whole from now on, so that none is thinned before its first `since`."""
        self._journal.is_read = True

    def _extend(self, name: str, row: Array, regime: Regime) -> None:
        data = self._journal.add([name], row, [regime]).tobytes()
        limit = self._config.max_series_length
        self._dropped["series_points"] += self._series_of(name).append(data, limit)

    def append_next(self, name: str, stats: TensorStats) -> int:
        """A point at the name's next step, which is returned."""
        with self._lock:
            step = self._count_call(name)
            self._extend(name, as_row(stats, step), "state")
        return step

    def rows(self, name: str) -> Array:
        with self._lock:
            return self._series.get(name, Series()).rows()

    def _count_call(self, name: str) -> int:
        series = self._series_of(name)
        series.calls += 1
        return series.calls - 1

    def _series_of(self, name: str) -> Series:
        """To write to, and so the freshest."""
        if (series := self._series.get(name)) is None:
            series = self._emptied.pop(name, Series())
            self._trim_series(self._config.max_tracked_tensors - 1)
            self._series[name] = series
        self._series.move_to_end(name)
        return series

    def _trim_series(self, limit: int) -> None:
        """The stalest go, but never one whose name a tracked tensor has."""
        while len(self._series) > max(limit, len(self._newest)):
            name = next(name for name in self._series if name not in self._newest)
            gone = self._emptied[name] = self._series.pop(name)
            self._dropped["series"] += bool(gone)
            self._dropped["series_points"] += len(gone)
            gone.empty()
            if len(self._emptied) > _EMPTIED_PER_SERIES * self._config.max_tracked_tensors:
                self._emptied.popitem(last=False)

    # Alerts, dependencies and comparisons

    def raise_alerts(self, name: str, source: str, found: Mapping[Hashable, Finding]) -> None:
        """Alerts for those whose key `source` did not find for this name last time.

        A fault that lasts is so told once, and does not push its own beginning out of the log.
        """
        with self._lock:
            raised = self._series_of(name).raised
            for key, finding in found.items():
                if key not in raised.get(source, ()):
                    self.alert(finding)
            raised[source] = frozenset(found)

    def alert(self, finding: Finding) -> None:
        with self._lock:
            self._log("alerts", self._alerts, finding)
            self._journal.add_alert(finding)

    def remark(self, finding: Finding) -> None:
        """For viewers and recordings. It is no alert of the program's."""
        with self._lock:
            self._journal.add_alert(finding)

    def alerts(self) -> list[Finding]:
        with self._lock:
            return list(self._alerts)

    def add_dependency(self, dependency: Dependency) -> None:
        with self._lock:
            self._known(dependency.source)
            self._known(dependency.target)
            self._log("dependencies", self._dependencies, dependency)

    def dependencies(self) -> list[Dependency]:
        with self._lock:
            return list(self._dependencies)

    def add_comparison(self, comparison: TensorComparison) -> None:
        with self._lock:
            self._log("comparisons", self._comparisons, comparison)

    def _log(self, what: str, log: deque[T], item: T) -> None:
        self._dropped[what] += len(log) == log.maxlen
        log.append(item)

    def totals(self) -> Totals:
        with self._lock:
            tracked, series = list(self._tracked.values()), list(self._series.values())
            counts = {
                "recorded_tensors": self._recorded,
                "tracked_tensors": len(tracked),
                "series": sum(map(bool, series)),
                "series_points": sum(map(len, series)),
                "dependencies": len(self._dependencies),
            }
            alive = (each.info.inspection for each in tracked if not each.destroyed)
            memory = {
                "tensor_bytes": sum(inspection.logical_bytes for inspection in alive),
                "kept_bytes": self._copied_bytes,
                "sample_bytes": sum(each.kept.sample.nbytes for each in tracked),
                "series_bytes": sum(each.nbytes for each in series),
            }
            return Totals(
                tuple(each.info for each in tracked),
                tuple(self._alerts),
                tuple(self._comparisons),
                counts,
                memory,
                {what: self._dropped[what] for what in DROPPED},
            )
