"""Deciding which non-finite values are faults, and telling each once, with its evidence."""

from collections.abc import Callable
from typing import NamedTuple

from tensorloupe.live.probe import blame
from tensorloupe.live.probe.blame import Fault
from tensorloupe.live.probe.loss_scale import Scaling
from tensorloupe.live.probe.modules import Modules
from tensorloupe.live.probe.tensors import Flaw, Sweep, has_other_ranks
from tensorloupe.live.probe.trail import Trail
from tensorloupe.live.thresholds import MOST_SKIPS


class _Update(NamedTuple):
    step: int
    weights: Sweep
    gradients: Sweep
    overflow: Fault | None
    was_followed: bool


class Faults:
    """A fault is told unless the step before had one too: what follows from it is no news."""

    def __init__(self, modules: Modules, trail: Trail, tell: Callable[[Fault], None]) -> None:
        self._modules, self._trail, self._tell = modules, trail, tell
        self._scaling = Scaling()
        self._faulty_step: int | None = None
        self._overflow: Fault | None = None
        self._skips = 0
        self._update: _Update | None = None
        self.flawed_weights: dict[str, Flaw] = {}
        self.flawed_gradients: dict[str, Flaw] = {}

    def after_forward(self, step: int) -> None:
        first = self._trail.first
        if first and first.site.kind != "gradient":
            self._found(step, lambda: blame.of_forward(first, step, self._modules))

    def after_backward(self, step: int, *, has_optimizer: bool) -> None:
        """Here is a step's one wait for the device."""
        trail, modules = self._trail, self._modules
        # Otherwise a stock layer's gradients are looked at only if they spoil its weights.
        is_open = trail.first or trail.has_half or has_other_ranks() or not has_optimizer
        gradients = Sweep(modules.gradients() if is_open else modules.unusual_gradients())
        self.settle(step, gradients)
        self.flawed_gradients = flaws = gradients.flaws()
        first = self._trail.first
        if self._overflow or not (first or flaws):
            return
        is_scaled = self._scaling.overflow()
        if first and first.site.kind != "gradient":
            self._overflow = blame.of_gradients(flaws, step) if is_scaled and flaws else None
            return
        fault = blame.of_backward(first, step) if first else blame.of_gradients(flaws, step)
        # Training in float16 has some scaler, though maybe not torch's.
        if (is_scaled or trail.has_half) and self._skips < MOST_SKIPS:
            self._overflow = fault  # A fault only if it reaches the weights.
        else:
            self._found(step, lambda: fault)
            self._overflow = fault if is_scaled else None

    @property
    def was_skipped(self) -> bool:
        """Whether a scaler has ended the step without an update."""
        return self._overflow is not None and self._scaling.has_backed_off()

    def settle(self, step: int, *sweeps: Sweep) -> None:
        """Reads what has been queued on a device, the last update first."""
        update, self._update = self._update, None
        self._trail.settle(*sweeps, *((update.weights, update.gradients) if update else ()))
        if update:
            self._judge(update)
        self.after_forward(step)

    def after_update(self, step: int, was_followed: bool) -> None:
        trained = {n: p for n, p in self._modules.parameters.items() if p.requires_grad}
        weights = Sweep(trained)
        is_open = bool(weights.pending or weights.flaws())
        gradients = Sweep(self._modules.gradients() if is_open else {})
        self._update = _Update(step, weights, gradients, self._overflow, was_followed)
        if not weights.pending:
            self.settle(step)

    def end_step(self) -> None:
        self._skips = self._skips + 1 if self._overflow else 0
        self._overflow = None
        self.flawed_gradients = {}
        self._trail.end_step()

    def _judge(self, update: _Update) -> None:
        step, gradients = update.step, update.gradients.flaws()
        self.flawed_weights = weights = update.weights.flaws()

        def culprit() -> Fault:
            if update.overflow:
                return update.overflow
            if not gradients:
                return blame.of_update(weights, step)
            if update.was_followed:
                return blame.of_late_gradients(gradients, step)
            return blame.of_gradients(gradients, step, is_followed=False)

        if weights:
            self.flawed_gradients = gradients or self.flawed_gradients
            self._found(step, culprit)

    def _found(self, step: int, fault: Callable[[], Fault]) -> None:
        last, self._faulty_step = self._faulty_step, step
        if last is None or step > last + 1:
            self._tell(fault())
