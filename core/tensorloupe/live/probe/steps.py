"""The probe: it follows a training loop from step to step, and decides what each one records."""

import time
from collections.abc import Callable
from typing import Any

from tensorloupe.live.inspector.config import InspectorConfig
from tensorloupe.live.inspector.store import Store
from tensorloupe.live.probe.blame import Fault
from tensorloupe.live.probe.budget import Budget
from tensorloupe.live.probe.exhibits import LINGER, ModelExhibit, copies_of, copy_of, evidence_of
from tensorloupe.live.probe.faults import Faults
from tensorloupe.live.probe.hooks import Module, Shield, hooked_call
from tensorloupe.live.probe.modules import Modules
from tensorloupe.live.probe.passes import Passes, is_special
from tensorloupe.live.probe.statistics import ONLY_A_SHARE, Measurement
from tensorloupe.live.probe.tensors import Tensor, local
from tensorloupe.live.probe.trail import Trail
from tensorloupe.live.probe.trainers import Piece
from tensorloupe.live.probe.updates import Updates
from tensorloupe.live.process.exhibit import Item
from tensorloupe.live.process.gate import Call, Gate
from tensorloupe.live.process.trouble import LOG, Trouble
from tensorloupe.tensor.text import printable

_MOST_FAULTS_KEPT = 10
"""Later ones are still told, but their steps are measured only as the budget allows."""
_GRADIENTS_ROOM = 16
"""Times `max_kept_bytes`."""
_COPIED = ("gradients", "activations")


class Probe:
    def __init__(
        self,
        model: Module,
        optimizer: Any,
        step: int | None,
        config: InspectorConfig,
        store: Store,
        gate: Gate,
        trouble: Trouble,
        is_enabled: Callable[[], bool],
    ) -> None:
        self._config, self._is_enabled = config, is_enabled
        self._store, self._gate, self._trouble = store, gate, trouble
        self._modules = Modules(model)
        self.exhibit = ModelExhibit(self._modules)
        self._budget = Budget(config.time_budget)
        self._shield = Shield(self._fail)
        self._trail = trail = Trail(ignores_inf="inf" in config.ignore)
        self._faults = Faults(self._modules, trail, self._tell)
        self._told = 0
        self._updates = Updates(self._modules, optimizer, self._shield, self)
        self._step = self._updates.steps_taken if step is None else step
        self._is_step_given = step is not None
        self._is_first = True
        self._is_next_forced = False
        self._usual_passes = 0
        """How many backward passes the last step had."""
        self._copying = Budget(config.time_budget)
        self._reset()
        gate.end_step(self._step)
        self._passes = Passes(self._modules, trail, self._shield, self)

    @property
    def _has_optimizer(self) -> bool:
        return self._updates.optimizer is not None

    def _reset(self) -> None:
        self._has_begun = self._has_backward = self._has_unread_pass = False
        self._backward_passes = 0
        self._update: Call | None = None
        """The optimizer's, once it has begun."""
        self._measurement: Measurement | None = None
        self._batch: list[Tensor] = []
        self._masters: dict[str, Tensor] = {}
        self._copies: dict[str, dict[str, Item]] = {}

    def close(self) -> None:
        self._shield(self._finish)()
        self._stop()
        # Not in `_stop`, which may run while torch goes through these hooks.
        self._updates.remove_hooks()

    def _finish(self) -> None:
        if self._has_unread_pass:
            self._read_passes()
        if not self._has_optimizer and self._has_backward:
            self._end_step(is_updated=True)
        self._faults.settle(self._step)
        if self._is_enabled() and not self._is_first:
            measurement = self._measurement or self._new_measurement()
            measurement.weights(self._faults.flawed_weights)
            measurement.store(self._store)

    def _fail(self, error: Exception) -> None:
        self._trouble.report("The model is no longer watched", error)
        self._stop()

    def _stop(self) -> None:
        self._shield.is_on = False
        self._passes.remove_hooks()
        self._reset()
        self._gate.end_step(self._step)

    # The passes

    def forward_begins(self, batch: list[Tensor]) -> bool:
        if self._has_backward and not (self._update or self._updates.engine):
            if self._faults.was_skipped:
                self._end_step(is_updated=False)
            elif not self._has_optimizer:
                self._end_step(is_updated=True)
        self._updates.find_trainer()
        self._begin_step()
        if not self._is_enabled():
            return False
        self._batch = self._batch if self._has_unread_pass else []
        self._batch += [values for tensor in batch if (values := local(tensor)) is not None]
        if self._is_in_closure:
            self._gate.end("weights")
        self._gate.begin("buffers", hooked_call())
        return True

    @property
    def _is_in_closure(self) -> bool:
        """As under Lightning, whose readers would otherwise get one turn for each step."""
        return self._update is not None and not self._has_backward

    @property
    def wants_activations(self) -> bool:
        return bool(self._measurement or self._copies)

    def activation(self, module: str, values: Tensor) -> None:
        if self._measurement:
            with self._budget.spending():
                self._measurement.activation(module, values)
        if (copies := self._copies.get("activations")) is not None and module not in copies:
            with self._copying.spending():
                share = self._config.max_kept_bytes // len(self._modules.nodes)
                if item := copy_of(values, self._step, share):
                    copies[module] = item

    def forward_ends(self) -> None:
        self._gate.end("buffers")  # First, or a reader would spend its turn waiting for this.
        if self._is_in_closure:
            self._gate.begin("weights", self._update)
        self._faults.after_forward(self._step)

    def backward_ends(self) -> None:
        self._has_backward = self._has_unread_pass = True
        self._backward_passes += 1
        # While gradients accumulate, only the last pass waits for the device.
        is_early = self._backward_passes < self._usual_passes and not self._update
        if not (is_early and self._has_optimizer and self._trail.can_wait):
            self._read_passes()

    def _read_passes(self) -> None:
        self._has_unread_pass = False
        self._faults.after_backward(
            self._step, has_optimizer=self._has_optimizer, has_engine=bool(self._updates.engine)
        )
        if not self._has_optimizer:
            self._take_gradients(self._modules.gradients())

    # The update

    def update_begins(self) -> None:
        if is_special():
            return
        self._begin_step()
        if self._has_unread_pass:
            self._read_passes()
        elif self._is_enabled() and not self._has_backward:
            self._faults.settle(self._step)
        self._update = hooked_call()
        self._gate.begin("weights", self._update)

    def pieces_begin(self, pieces: dict[str, Piece], *, is_scaled: bool) -> None:
        if not (self._update and self._is_enabled()):
            return
        gradients = {name: piece.gradient for name, piece in pieces.items()}
        self._faults.before_pieces(gradients)
        if not is_scaled:
            self._take_gradients(gradients)
        self._masters = {name: piece.weights for name, piece in pieces.items()}
        self._take_masters(is_updated=False)

    def pieces_end(self) -> None:
        self._take_masters(is_updated=True)
        self._masters = {}

    def update_ends(self) -> None:
        if self._update and (engine := self._updates.engine):
            if engine.has_skipped and self._is_enabled():
                self._faults.after_skip(self._step, scales_loss=engine.scales_loss)
            self._end_step(is_updated=not engine.has_skipped)
        elif self._update:
            # A fused optimizer is called even for a step that its scaler skips.
            skip = getattr(self._updates.optimizer, "found_inf", None)
            is_asked = self._measurement or self._copies
            self._end_step(is_updated=not (is_asked and skip is not None and bool(skip)))

    # Steps

    def _begin_step(self) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        if self._is_first:  # A checkpoint may have been loaded since, or the model sharded.
            self._is_first = False
            self._modules.refresh()
            if self._modules.is_shared:
                self._store.remark(ONLY_A_SHARE)
            if not self._is_step_given:
                self._step = max(self._step, self._updates.steps_taken)
            self._gate.end_step(self._step)
        if not self._is_enabled():
            return
        is_followed = time.monotonic() < self._gate.followed + LINGER
        # A divergence may take fewer steps than lie between two measurements.
        is_urgent = self._is_next_forced or (self._trail.has_surged and self._config.time_budget)
        if self._budget.allows(is_followed) or is_urgent:
            self._is_next_forced = self._trail.has_surged = False
            with self._budget.spending():
                self._measurement = self._new_measurement()
                self._measurement.weights(self._faults.flawed_weights)
        can_copy = self._copying.allows(is_followed)
        for part in _COPIED:
            is_needed = self.exhibit.is_awaited(part) or self.exhibit.is_due(part, self._step)
            if is_needed or (can_copy and self.exhibit.is_wanted(part)):
                self._copies[part] = {}

    def _new_measurement(self) -> Measurement:
        self._modules.refresh()
        return Measurement(self._modules, self._config.sample_limit, self._step)

    def _take_masters(self, *, is_updated: bool) -> None:
        if self._measurement:
            with self._budget.spending():
                self._measurement.masters(self._masters, is_updated=is_updated)

    def _take_gradients(self, named: dict[str, Tensor]) -> None:
        if self._measurement:
            with self._budget.spending():
                self._measurement.gradients(named, self._faults.flawed_gradients)
        if (copies := self._copies.get("gradients")) is not None:
            with self._copying.spending():
                others = (item for name, item in copies.items() if name not in named)
                room = _GRADIENTS_ROOM * self._config.max_kept_bytes
                room -= sum(item.entry.array.nbytes for item in others)
                copies |= copies_of(named, self._step, room)

    def _end_step(self, *, is_updated: bool) -> None:
        has_engine = bool(self._updates.engine)
        if is_updated and self._is_enabled():
            self._faults.after_update(self._step, self._has_backward, has_engine=has_engine)
            if self._has_optimizer and not has_engine and (self._measurement or self._copies):
                self._take_gradients(self._modules.gradients())
        if measurement := self._measurement:
            self._faults.settle(self._step)  # So that the wait for the device is not charged.
            with self._budget.spending():
                if is_updated:
                    measurement.update(has_masters=has_engine)
                measurement.store(self._store, saw_optimizer=self._has_optimizer)
            self._budget.end_warm_up()
        for part, copies in self._copies.items():
            if copies:
                self.exhibit.show(part, copies)
        self._faults.end_step()
        self._passes.forget()
        self._passes.fit_hooks()
        self._usual_passes = self._backward_passes
        self._reset()
        self._step += 1
        self._gate.end_step(self._step)

    def _tell(self, fault: Fault) -> None:
        if fault.finding.kind in self._config.ignore:
            return
        self._told += 1
        is_now = fault.finding.step == self._step
        if self._told <= _MOST_FAULTS_KEPT:
            most, batch = self._config.max_kept_bytes, self._batch if is_now else []
            evidence = evidence_of(fault, batch, self._modules, most)
            self.exhibit.show("evidence", evidence)
            if self.exhibit.keep_evidence:
                self.exhibit.keep_evidence(fault.finding, evidence)
            self._is_next_forced = True
            if self._measurement is None:
                self._measurement = Measurement(
                    self._modules, self._config.sample_limit, self._step
                )
                if not self._update:
                    self._measurement.weights(self._faults.flawed_weights)
            sighting = fault.sighting
            if sighting and sighting.site.kind == "output" and sighting.values is not None:
                self._measurement.activation(sighting.site.module, sighting.values, is_flawed=True)
        self._store.alert(fault.finding)
        if self._told == 1:
            LOG.warning("tensorloupe: %s", printable(fault.finding.message))
