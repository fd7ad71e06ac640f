"""Measuring what a program hands over, judging it, and putting the result in a store."""

import math
import time
from collections.abc import Hashable, Iterable
from dataclasses import replace
from uuid import UUID, uuid4

import numpy as np

from tensorloupe.anatomy.names.parts import part_of
from tensorloupe.anatomy.names.regimes import ACTIVATIONS, GRADIENTS, LEARNING, Regime, regime_of
from tensorloupe.anatomy.names.vocabulary import MATRICES, Purpose
from tensorloupe.checks.measurement import Measured
from tensorloupe.checks.rules.gradients import gradient_findings
from tensorloupe.checks.rules.single import findings_about
from tensorloupe.checks.thresholds import Thresholds
from tensorloupe.live.inspector import anomalies
from tensorloupe.live.inspector.config import InspectorConfig
from tensorloupe.live.inspector.kept import Kept, keep
from tensorloupe.live.inspector.records import TensorInfo
from tensorloupe.live.inspector.shelf import Shelf
from tensorloupe.live.inspector.store import Store
from tensorloupe.measure.plain import PlainLinesFold, fold_here, summarize_plainly
from tensorloupe.measure.statistics.inspection import inspect
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.measure.statistics.zero_lines import zero_lines
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.foreign import as_array
from tensorloupe.tensor.dtypes import is_numeric
from tensorloupe.tensor.findings import Finding, gravest_first
from tensorloupe.tensor.snapshot import Entry


class Intake:
    """Values are read outside the store's lock, so a large tensor holds up no other thread."""

    def __init__(self, config: InspectorConfig) -> None:
        self.store = Store(config)
        self.shelf: Shelf | None = None
        self._config = config
        self.thresholds = replace(
            Thresholds.of(config.thresholds), ignored=frozenset(config.ignore)
        )

    def open_shelf(self, *, sorting: bool) -> Shelf:
        """From now on the newest values of each name, and of its gradient, are kept for viewers."""
        self.shelf = Shelf(self._config, sorting=sorting)
        for info, kept in self.store.tensors():
            self.shelf.put("", info, kept)
        return self.shelf

    def tensor(
        self, x: object, name: str, layer: str | int | None, operation: str | None
    ) -> UUID | None:
        if (step := self.store.next_step(name)) is None:
            return None
        now, given = time.time(), as_array(x)
        array, kept = keep(given, self._config.sample_limit, self._config.max_kept_bytes)
        entry = Entry(array)
        is_matrix = part_of(name, entry).purpose in MATRICES
        part = fold_here(PlainLinesFold(array)) if is_matrix else (summarize_plainly(array), {})
        summary = part[0]
        measured = Measured.of(name, entry, summary)._replace(
            zero_lines=zero_lines(array.shape, part)
        )
        found = findings_about(measured, self.thresholds)
        info = TensorInfo(
            id=uuid4(),
            name=name,
            layer=layer,
            operation=operation,
            step=step,
            time=now,
            dtype=given.type_name,
            shape=given.shape,
            device=given.backing.device,
            stats=summary.stats,
            inspection=inspect(given, self._config.sample_limit),
            findings=gravest_first(replace(finding, step=step) for finding in found),
        )
        regime = _regime(name, entry)
        self.store.track(
            info, kept, regime, self._change(info, kept) if regime in LEARNING else None
        )
        self._alert(name, "values", info.findings)
        if self.shelf:
            self.shelf.put("", info, kept)
        return info.id

    @np.errstate(all="ignore")
    def _change(self, info: TensorInfo, kept: Kept) -> float | None:
        """Since the name's last step, if all the values of both were kept."""
        if (last := self.store.newest_tensor(info.name)) is None:
            return None
        before, now = (k.sample if k.copy is None else k.copy for k in (last[1], kept))
        kinds = before.dtype.kind, now.dtype.kind
        is_next = last[0].step + 1 == info.step and last[0].shape == info.shape
        if not (is_next and before.size == now.size == info.stats.count) or "c" in kinds:
            return None
        moved = now.astype(np.float64)
        moved -= before.astype(np.float64)
        distance, norm = math.sqrt(np.square(moved, out=moved).sum()), last[0].stats.l2_norm
        return distance / norm if norm else None if distance else 0.0

    def gradients(self, id: UUID, g: object) -> None:
        info, _ = self.store.tensor(id)
        if g is None:
            raise Error(f"{info.name} has no gradient: it is frozen, or backward has not run.")
        array = as_array(g)
        if not is_numeric(array.dtype):
            raise Error(f"The gradient of {info.name} holds {array.type_name}, not numbers.")
        if array.size != info.stats.count:
            raise Error(
                f"The gradient has {text.counted(array.size, 'value')}, "
                f"but {info.name} has {info.stats.count:,}."
            )
        if self.shelf:
            array, kept = keep(array, self._config.sample_limit, self._config.max_kept_bytes)
            self.shelf.put("gradients", info, kept)
        stats = summarize_plainly(array).stats
        found = gradient_findings(info.name, stats, self.thresholds)
        found = [replace(finding, step=info.step) for finding in found]
        self.store.set_gradients(id, stats, found)
        self._alert(info.name, "gradients", found)

    def statistics(self, id: UUID, stats: TensorStats) -> None:
        info, _ = self.store.tensor(id)
        step = self.store.append_next(info.name, stats)
        # Its values showed whether these are a fault or a mask's, and that has been told.
        told = {f.kind for f in info.findings if f.index is not None}
        found = (f for f in anomalies.non_finite(info.name, step, stats) if f.kind not in told)
        self._alert(info.name, "statistics", self.thresholds.kept(found))

    def anomalies(self, id: UUID) -> list[Finding]:
        info, _ = self.store.tensor(id)
        rows = self.store.rows(info.name)
        shifts = self.thresholds.kept(anomalies.shifts(info.name, rows, info.shape))
        self._alert(info.name, "series", shifts)
        return [*(finding for finding in info.findings if finding.severity != "info"), *shifts]

    def _alert(self, name: str, source: str, findings: Iterable[Finding]) -> None:
        faults: dict[Hashable, Finding] = {
            (f.kind, f.step if f.kind == "jump" else None): f
            for f in findings
            if f.severity != "info"
        }
        self.store.raise_alerts(name, source, faults)


def _regime(name: str, entry: Entry) -> Regime:
    """A program hands over more than weights, so one must be named as such."""
    part = part_of(name, entry)
    regime, purpose = regime_of(part, entry), part.purpose
    if purpose is Purpose.GRADIENT:
        return "gradient"
    is_unknown = purpose is Purpose.DATA or name.startswith((GRADIENTS, ACTIVATIONS))
    return "state" if is_unknown and regime in LEARNING else regime
