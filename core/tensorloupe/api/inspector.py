"""The public `Inspector`. It imports only numpy and ml_dtypes until it is started."""

import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from numbers import Integral, Real
from types import UnionType
from typing import Self, TypeAlias
from uuid import UUID

from tensorloupe.live.inspector import likeness
from tensorloupe.live.inspector.config import InspectorConfig
from tensorloupe.live.inspector.intake import Intake
from tensorloupe.live.inspector.records import (
    EVENT_KINDS,
    Dependency,
    EventKind,
    Lifecycle,
    TensorComparison,
    TensorInfo,
)
from tensorloupe.live.process.exhibit import Exhibit
from tensorloupe.live.process.gate import Gate
from tensorloupe.live.process.trouble import Trouble
from tensorloupe.live.rows.series import SeriesPoint, as_points
from tensorloupe.live.wire.names import checked_name
from tensorloupe.measure.analysis import Analysis, analyze
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.report.inspector import InspectorReport
from tensorloupe.system.errors import Error
from tensorloupe.system.paths import path_of
from tensorloupe.tensor.arrays.foreign import as_array
from tensorloupe.tensor.findings import Finding

Id: TypeAlias = UUID | str | None
"""What `inspect_tensor` returned, or its text."""


class Inspector:
    """Keeps track of tensors inside a program, in bounded memory. Safe from any thread.

    An unknown id is None from a look-up, and an `Error` from the rest. The id of a call that was
    not recorded is None, which the recording members pass over.
    """

    def __init__(self, config: InspectorConfig | None = None) -> None:
        _require(config, InspectorConfig | None, "The config", "an InspectorConfig")
        self._intake = Intake(config or InspectorConfig())
        self._store = self._intake.store
        self._enabled = True
        self._closed = False
        self._gate, self._trouble = Gate(), Trouble()
        self._exhibit: Exhibit | None = None
        self._name: str | None = None
        self._detach: Callable[[], None] | None = None
        self._running = ExitStack()
        self._started_in: int | None = None

    @property
    def name(self) -> str | None:
        """The NAME of `live:NAME`, while a viewer can attach."""
        return None if self._closed else self._name

    def start(
        self, *, name: str | None = None, record: str | os.PathLike[str] | None = None
    ) -> Self:
        """Lets viewers on this machine attach, and writes series and alerts to `record`.

        The default name is the script's. One that is taken gets a suffix.
        """
        name = checked_name(name)
        path = None if record is None else path_of(record)
        if self._closed or self._started_in is not None:
            raise Error(f"This Inspector is {'closed' if self._closed else 'already started'}.")
        from multiprocessing.util import Finalize

        from tensorloupe.live import service

        self._started_in = os.getpid()
        # Unlike atexit, this runs at the end of a multiprocessing worker too, and in no fork.
        self._running.callback(Finalize(None, self.close, exitpriority=0).cancel)
        if path is not None:
            service.record(path, self._store, self._exhibit, self._trouble, self._running)
        shelf = self._intake.open_shelf(sorting=self._exhibit is None)
        shown = self._store, self._gate, shelf, self._exhibit
        self._name = service.serve(name, *shown, self._trouble, self._running)
        return self

    def _attach(self, exhibit: Exhibit, detach: Callable[[], None]) -> None:
        """For `watch`, before `start`. `detach` is the first thing that `close` does."""
        self._exhibit, self._detach = exhibit, detach

    def close(self) -> None:
        """Ends recording for good, and lets go of viewers. What was recorded can still be read."""
        if self._is_forked():
            self._closed = True
            return
        detach, self._detach = self._detach, None
        with self._trouble.guard("The Inspector did not close cleanly"), self._running.pop_all():
            try:
                if detach:
                    detach()
            finally:
                self._closed = True
                self._exhibit = self._intake.shelf = None

    def _is_forked(self) -> bool:
        """A child has none of the threads, and may have inherited a lock that one of them held."""
        return self._started_in not in (None, os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def enable_monitoring(self, on: bool) -> None:
        """While it is off, the recording members do nothing."""
        if on and self._closed:
            raise Error("This Inspector is closed.")
        self._enabled = bool(on)

    def clear(self) -> None:
        """Forgets all that was recorded."""
        self._store.clear()
        if shelf := self._intake.shelf:
            shelf.clear()

    def _records(self, *ids: Id) -> bool:
        is_on = self._enabled and not self._closed and not self._is_forked()
        return is_on and all(id is not None for id in ids)

    # Recording

    def inspect_tensor(
        self, x: object, name: str, layer: str | int | None = None, operation: str | None = None
    ) -> UUID | None:
        """Measures `x`, and adds a step to the series of `name`. None if it is not recorded."""
        _require(name, str, "The name", "a string")
        _require(layer, str | Integral | None, "The layer", "a string or an integer")
        _require(operation, str | None, "The operation", "a string")
        layer = int(layer) if isinstance(layer, Integral) else layer
        return self._intake.tensor(x, name, layer, operation) if self._records() else None

    def inspect_gradients(self, id: Id, g: object) -> None:
        """`g` has as many values as the tensor."""
        if self._records(id):
            self._intake.gradients(_required(id), g)

    def update_time_series(self, id: Id, stats: TensorStats) -> None:
        """Adds a step to the series of the tensor's name."""
        if self._records(id):
            _require(stats, TensorStats, "The statistics", "a TensorStats")
            self._intake.statistics(_required(id), stats)

    def track_dependency(self, source: Id, target: Id, operation: str, weight: float = 1.0) -> None:
        """`target` was made from `source`."""
        _require(operation, str, "The operation", "a string")
        if not (isinstance(weight, Real) and math.isfinite(weight)):
            raise Error(f"The weight must be a finite number, not {weight!r}.")
        if self._records(source, target):
            ends = _required(source), _required(target)
            self._store.add_dependency(Dependency(*ends, operation, float(weight), time.time()))

    def record_lifecycle_event(self, id: Id, event: EventKind) -> None:
        if not (isinstance(event, str) and event in EVENT_KINDS):
            raise Error(f"{event!r} is not an event. There are: {', '.join(EVENT_KINDS)}.")
        if self._records(id):
            self._store.add_event(_required(id), event)

    # Looking up

    def tensor_info(self, id: Id) -> TensorInfo | None:
        return self._store.access(_parsed(id))

    def all_tensors(self) -> list[TensorInfo]:
        """Oldest first."""
        return [info for info, _ in self._store.tensors()]

    def tensor_id_for_name(self, name: str) -> UUID | None:
        """The newest of that name."""
        _require(name, str, "The name", "a string")
        info = self._store.access(self._store.newest(name))
        return info.id if info else None

    def tensors_by_layer(self, layer: str | int | None) -> list[TensorInfo]:
        found = (self._store.access(info.id) for info in self.all_tensors() if info.layer == layer)
        return [info for info in found if info]

    def alerts(self) -> list[Finding]:
        """Oldest first. A fault that lasts has one, from the step where it began."""
        return self._store.alerts()

    def dependencies(self) -> list[Dependency]:
        return self._store.dependencies()

    def lifecycle(self, id: Id) -> Lifecycle | None:
        parsed = _parsed(id)
        return self._store.lifecycle(parsed) if parsed else None

    def time_series(self, id: Id) -> list[SeriesPoint] | None:
        """Of the tensor's name, oldest first."""
        info = self._store.access(_parsed(id))
        return as_points(self._store.rows(info.name)) if info else None

    def frequent_tensors(self, min_accesses: int) -> list[TensorInfo]:
        """The most accessed first."""
        _require(min_accesses, Integral, "The number of accesses", "an integer")
        counts = sorted(self._store.access_counts(), key=lambda each: -each[1])
        return [info for info, count in counts if count >= min_accesses]

    # Analysing

    def compare_tensors(self, a: Id, b: Id) -> TensorComparison:
        """From the values as they were when inspected, or from their samples."""
        result = likeness.compare(*(self._store.tensor(_required(id)) for id in (a, b)))
        self._store.add_comparison(result)
        return result

    def analyze(self, x: object, gradients: object = None) -> Analysis:
        """As `Tensor.analyze`, with the config's thresholds for gradients. It records nothing."""
        limits = self._intake.thresholds
        return analyze(
            as_array(x),
            None if gradients is None else as_array(gradients),
            stable_norms=(limits.vanishing_gradient, limits.exploding_gradient),
        )

    def detect_anomalies(self, id: Id) -> list[Finding]:
        """The tensor's own faults, then drift and jumps in its series. Warnings become alerts."""
        return self._intake.anomalies(_required(id))

    def analyze_relationships(self) -> dict[UUID, list[UUID]]:
        """For each tracked tensor, those it was made from, then those it closely resembles."""
        tensors = self._store.tensors()
        related: dict[UUID, list[UUID]] = {info.id: [] for info, _ in tensors}
        for each in self._store.dependencies():
            if each.source in related and each.target in related:
                related[each.target].append(each.source)
        for id, others in likeness.resemblances(tensors):
            related[id] += others
        return {id: list(dict.fromkeys(others)) for id, others in related.items()}

    def report(self) -> InspectorReport:
        return InspectorReport(self._store.totals())


def _parsed(id: object) -> UUID | None:
    if isinstance(id, str):
        with suppress(ValueError):
            return UUID(id)
    return id if isinstance(id, UUID) else None


def _required(id: object) -> UUID:
    if (parsed := _parsed(id)) is None:
        given = repr(id) if isinstance(id, str | None) else f"This {type(id).__name__}"
        raise Error(f"{given} is not the id of a tensor; inspect_tensor gives one when it records.")
    return parsed


def _require(value: object, kind: type | UnionType, subject: str, wanted: str) -> None:
    if not isinstance(value, kind):
        raise Error(f"{subject} must be {wanted}, not of type {type(value).__name__}.")
