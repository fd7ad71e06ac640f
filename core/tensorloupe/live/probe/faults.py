"""Deciding which non-finite values are faults, and telling each once, with its evidence."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tensorloupe.live.probe import blame
from tensorloupe.live.probe.blame import Fault
from tensorloupe.live.probe.loss_scale import Scaling
from tensorloupe.live.probe.modules import Modules
from tensorloupe.live.probe.tensors import Flaw, Sweep, Tensor, has_other_ranks
from tensorloupe.live.probe.trail import Trail
from tensorloupe.live.thresholds import MOST_SKIPS


class _Update(NamedTuple):
    step: int
    weights: Sweep
    gradients: Sweep
    overflow: Fault | None
    was_followed: bool
    held: set[str] | None
    """Under DeepSpeed, the parameters whose whole share of the gradient was seen."""


class Faults:
    """A fault is told unless the step before had one too: what follows from it is no news."""

    def __init__(self, modules: Modules, trail: Trail, tell: Callable[[Fault], None]) -> None:
        self._modules, self._trail, self._tell = modules, trail, tell
        self._scaling = Scaling()
        self._faulty_step: int | None = None
        self._overflow: Fault | None = None
        self._skips = 0
        self._update: _Update | None = None
        self._pieces, self._held = Sweep({}), set[str]()
        self.flawed_weights: dict[str, Flaw] = {}
        self.flawed_gradients: dict[str, Flaw] = {}

    def after_forward(self, step: int) -> None:
        first = self._trail.first
        if first and first.site.kind != "gradient":
            self._found(step, lambda: blame.of_forward(first, step, self._modules))

    def after_backward(self, step: int, *, has_optimizer: bool, has_engine: bool) -> None:
        """Here is the one wait for the device, while the evidence is still there."""
        trail, modules = self._trail, self._modules
        # Otherwise a stock layer's gradients are looked at only if they spoil its weights.
        is_open = trail.first or trail.has_half or has_other_ranks() or not has_optimizer
        take = modules.gradients if is_open else modules.unusual_gradients
        gradients = Sweep({} if has_engine else take())  # An engine is moving them just now.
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

    def before_pieces(self, gradients: Mapping[str, Tensor]) -> None:
        """An engine frees them before the update ends."""
        self._pieces.add(Sweep(gradients))
        self._held |= {
            name
            for name, piece in gradients.items()
            if not hasattr(piece, "ds_shape") or hasattr(self._modules.parameters[name], "ds_shape")
        }

    def after_skip(self, step: int, *, scales_loss: bool) -> None:
        """By an engine, which does so on every rank when one has a gradient that is not finite."""
        self.settle(step)
        fault = self._overflow or blame.of_skip(step)
        if (scales_loss or self._trail.has_half) and self._skips < MOST_SKIPS:
            self._overflow = fault
        else:
            self._found(step, lambda: fault)

    def after_update(self, step: int, was_followed: bool, *, has_engine: bool) -> None:
        trained = {n: p for n, p in self._modules.parameters.items() if p.requires_grad}
        weights = Sweep(trained)
        is_open = bool(weights.pending or weights.flaws())
        if has_engine:
            gradients, held = self._pieces, self._held
        else:
            gradients, held = Sweep(self._modules.gradients() if is_open else {}), None
        self._update = _Update(step, weights, gradients, self._overflow, was_followed, held)
        if not weights.pending:
            self.settle(step)

    def end_step(self) -> None:
        self._skips = self._skips + 1 if self._overflow else 0
        self._overflow = None
        self.flawed_gradients = {}
        self._pieces, self._held = Sweep({}), set()
        self._trail.end_step()

    def _judge(self, update: _Update) -> None:
        step, gradients = update.step, update.gradients.flaws()
        self.flawed_weights = weights = update.weights.flaws()

        def culprit() -> Fault:
            if update.overflow:
                return update.overflow
            if update.held is not None and gradients:
                return blame.of_gradients(gradients, step, is_followed=update.was_followed)
            if update.held is not None and has_other_ranks() and not update.held & weights.keys():
                return blame.of_shared_update(weights, step)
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
