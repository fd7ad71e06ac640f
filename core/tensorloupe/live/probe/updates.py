"""Following a model's updates, whether the program calls the optimizer or a trainer does."""

from numbers import Real
from typing import Any, Protocol

from tensorloupe.live.probe import trainers
from tensorloupe.live.probe.hooks import Shield
from tensorloupe.live.probe.modules import Modules
from tensorloupe.live.probe.tensors import torch
from tensorloupe.live.probe.trainers import Engine, Piece


class Listener(Protocol):
    def update_begins(self) -> None: ...

    def pieces_begin(self, pieces: dict[str, Piece], *, is_scaled: bool) -> None:
        """Under DeepSpeed, any number of times in an update."""

    def pieces_end(self) -> None: ...

    def update_ends(self) -> None: ...


class Updates:
    def __init__(
        self, modules: Modules, optimizer: Any, shield: Shield, listener: Listener
    ) -> None:
        self._modules, self._shield, self._listener = modules, shield, listener
        self._handles: list[Any] = []
        self.optimizer: Any = None
        self.engine: Engine | None = None
        self._follow(optimizer)
        self._adopt(modules.engine)

    def find_trainer(self) -> None:
        """In a forward pass. The model may have been handed to one since it was first watched."""
        if not self.engine:
            self._adopt(trainers.calling_engine(self._modules.model))
        if self.optimizer is None:
            self._follow(trainers.calling_optimizer(self._modules.model))

    def remove_hooks(self) -> None:
        for handle in self._handles:
            handle.remove()
        if self.engine:
            self.engine.remove()

    @property
    def steps_taken(self) -> int:
        """By an optimizer that was loaded from a checkpoint, if it counts them."""
        if self.engine:
            return self.engine.steps_taken
        for state in self.optimizer.state.values() if self.optimizer is not None else ():
            step = state.get("step") if isinstance(state, dict) else None
            if isinstance(step, Real) or (isinstance(step, torch().Tensor) and step.numel() == 1):
                return int(float(step))
        return 0

    def _follow(self, optimizer: Any) -> None:
        if optimizer is not self.optimizer and isinstance(optimizer, torch().optim.Optimizer):
            self.optimizer = optimizer
            self._handles += [
                optimizer.register_step_pre_hook(self._shield(self._before)),
                optimizer.register_step_post_hook(self._shield(self._after)),
            ]

    def _adopt(self, engine: Any) -> None:
        if (optimizer := getattr(engine, "basic_optimizer", None)) is not None:
            listener, shield = self._listener, self._shield
            self.engine = Engine(
                engine, shield(listener.update_begins), shield(listener.update_ends)
            )
            self._follow(optimizer)

    def _before(self, optimizer: object, _: object, kwargs: dict[str, object]) -> None:
        if not self.engine:  # A compiled model has had no forward pass to find it in.
            self._adopt(trainers.calling_engine(self._modules.model))
        if optimizer is not self.optimizer:
            return
        if self.engine:
            pieces = self.engine.pieces(self._modules.parameters)
            self._listener.pieces_begin(pieces, is_scaled=kwargs.get("grad_scale", 1) != 1)
        else:
            self._listener.update_begins()

    def _after(self, optimizer: object, *_: object) -> None:
        if optimizer is self.optimizer:
            (self._listener.pieces_end if self.engine else self._listener.update_ends)()
