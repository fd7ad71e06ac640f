"""The probe: it follows a training loop from step to step, and decides what each one records."""

import time
from collections.abc import Callable
from numbers import Real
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
from tensorloupe.live.probe.statistics import Measurement
from tensorloupe.live.probe.tensors import Tensor, local, torch
from tensorloupe.live.probe.trail import Trail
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
        self._optimizer, self._config, self._is_enabled = optimizer, config, is_enabled
        self._store, self._gate, self._trouble = store, gate, trouble
        self._modules = Modules(model)
        self.exhibit = ModelExhibit(self._modules)
        self._budget = Budget(config.time_budget)
        self._shield = Shield(self._fail)
        self._trail = trail = Trail(ignores_inf="inf" in config.ignore)
        self._faults = Faults(self._modules, trail, self._tell)
        self._told = 0
        self._step = _steps_taken(optimizer) if step is None else step
        self._is_step_given = step is not None
        self._is_first = True
        self._is_next_forced = False
        self._copying = Budget(config.time_budget)
        self._reset()
        gate.end_step(self._step)
        self._passes = Passes(self._modules, trail, self._shield, self)
        self._handles = []
        if optimizer is not None:
            self._handles = [
                optimizer.register_step_pre_hook(self._shield(self._update_begins)),
                optimizer.register_step_post_hook(self._shield(self._update_ends)),
            ]

    def _reset(self) -> None:
        self._has_begun = self._has_backward = False
        self._update: Call | None = None
        """The optimizer's, once it has begun."""
        self._measurement: Measurement | None = None
        self._batch: list[Tensor] = []
        self._copies: dict[str, dict[str, Item]] = {}

    def close(self) -> None:
        self._shield(self._finish)()
        self._stop()
        # Not in `_stop`, which may run while torch goes through these hooks.
        for handle in self._handles:
            handle.remove()

    def _finish(self) -> None:
        if self._optimizer is None and self._has_backward:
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
        if self._has_backward and not self._update:
            if self._faults.was_skipped:
                self._end_step(is_updated=False)
            elif self._optimizer is None:
                self._end_step(is_updated=True)
        self._begin_step()
        if not self._is_enabled():
            return False
        self._batch = [values for tensor in batch if (values := local(tensor)) is not None]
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
        self._has_backward = True
        self._faults.after_backward(self._step, has_optimizer=self._optimizer is not None)
        if self._optimizer is None:
            self._take_gradients()

    # The update

    def _update_begins(self, *_: object) -> None:
        if is_special():
            return
        self._begin_step()
        if self._is_enabled() and not self._has_backward:
            self._faults.settle(self._step)
        self._update = hooked_call()
        self._gate.begin("weights", self._update)

    def _update_ends(self, *_: object) -> None:
        if self._update:
            # A fused optimizer is called even for a step that its scaler skips.
            skip = getattr(self._optimizer, "found_inf", None)
            is_asked = self._measurement or self._copies
            self._end_step(is_updated=not (is_asked and skip is not None and bool(skip)))

    # Steps

    def _begin_step(self) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        if self._is_first:  # A checkpoint may have been loaded since, or the model sharded.
            self._is_first = False
            if not self._is_step_given:
                self._step = max(self._step, _steps_taken(self._optimizer))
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

    def _take_gradients(self) -> None:
        if self._measurement:
            with self._budget.spending():
                self._measurement.gradients(self._faults.flawed_gradients)
        if "gradients" in self._copies:
            with self._copying.spending():
                most = _GRADIENTS_ROOM * self._config.max_kept_bytes
                self._copies["gradients"] = copies_of(self._modules.gradients(), self._step, most)

    def _end_step(self, *, is_updated: bool) -> None:
        if is_updated and self._is_enabled():
            self._faults.after_update(self._step, self._has_backward)
            if self._optimizer is not None:
                self._take_gradients()
        if measurement := self._measurement:
            self._faults.settle(self._step)  # So that the wait for the device is not charged.
            with self._budget.spending():
                if is_updated:
                    measurement.update()
                measurement.store(self._store)
            self._budget.end_warm_up()
        for part, copies in self._copies.items():
            if copies:
                self.exhibit.show(part, copies)
        self._faults.end_step()
        self._passes.forget()
        self._passes.fit_hooks()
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


def _steps_taken(optimizer: Any) -> int:
    """By an optimizer that was loaded from a checkpoint, if it counts them."""
    for state in optimizer.state.values() if optimizer is not None else ():
        step = state.get("step") if isinstance(state, dict) else None
        if isinstance(step, Real) or (isinstance(step, torch().Tensor) and step.numel() == 1):
            return int(float(step))
    return 0
