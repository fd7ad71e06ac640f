"""The trainers that own a model's optimizer: DeepSpeed's engine, and transformers' Trainer."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tensorloupe.live.probe.hooks import Hook, Module
from tensorloupe.live.probe.tensors import Tensor, shape_of, torch, unpadded_size

_ENGINE = "deepspeed.runtime.engine", "DeepSpeedEngine"
_TRAINER = "transformers.trainer", "Trainer"


def is_engine(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get(_ENGINE[0]), _ENGINE[1], ()))


def calling_engine(model: Module) -> Any:
    """An engine leaves no mark on its model or optimizer, but it is among their callers."""
    return next((each for each in _callers(*_ENGINE) if _holds(each.module, model)), None)


def calling_optimizer(model: Module) -> Any:
    """That of a Trainer, which makes it only as it starts to train."""
    trainers = (each for each in _callers(*_TRAINER) if _holds(each.model, model))
    return next((unwrapped(each.optimizer) for each in trainers), None)


def unwrapped(optimizer: Any) -> Any:
    while hasattr(optimizer, "optimizer"):  # As Accelerate, DeepSpeed and Lightning wrap it.
        optimizer = optimizer.optimizer
    return optimizer


def _callers(module: str, name: str) -> Iterator[Any]:
    kind = getattr(sys.modules.get(module), name, None)
    frame = sys._getframe() if kind else None
    while kind and frame:
        is_there = frame.f_globals.get("__name__") == module
        if is_there and isinstance(caller := frame.f_locals.get("self"), kind):
            yield caller
        frame = frame.f_back


def _holds(whole: Module, model: Module) -> bool:
    return any(each is model for each in whole.modules())


class Piece(NamedTuple):
    """What this rank's optimizer is about to update of one parameter."""

    weights: Tensor
    gradient: Tensor


class _Place(NamedTuple):
    name: str
    start: int
    size: int
    shape: tuple[int, ...]
    """Of the whole parameter."""


class Engine:
    """DeepSpeed gives the optimizer flat copies of this rank's share of the weights.

    It calls it once for each of them, or never if it skips the step, and then frees the gradients.
    """

    def __init__(self, engine: Any, begins: Hook, ends: Hook) -> None:
        self._engine = engine
        self._places: dict[int, list[_Place]] | None = None
        take_step = engine._take_model_step
        self._earlier = vars(engine).get("_take_model_step")

        def step(*args: object, **kwargs: object) -> object:
            begins()
            result = take_step(*args, **kwargs)
            ends()
            return result

        self._step: Callable[..., object] = step
        engine._take_model_step = step  # It has no hook for this.

    def remove(self) -> None:
        attributes = vars(self._engine)
        if attributes.get("_take_model_step") is self._step:
            del attributes["_take_model_step"]
            if self._earlier:
                attributes["_take_model_step"] = self._earlier

    @property
    def steps_taken(self) -> int:
        return int(self._engine.global_steps)

    @property
    def has_skipped(self) -> bool:
        return not self._engine.was_step_applied()

    @property
    def scales_loss(self) -> bool:
        return bool(self._engine.fp16_enabled())

    def pieces(self, parameters: Mapping[str, Tensor]) -> dict[str, Piece]:
        """Within a call of the optimizer."""
        if self._places is None:
            names = {id(parameter): name for name, parameter in parameters.items()}
            self._places = defaultdict(list)
            for parameter, flat, start, size in _layout(self._engine.optimizer, parameters):
                if size and (name := names.get(id(parameter))):
                    self._places[id(flat)].append(_Place(name, start, size, shape_of(parameter)))
        return {
            place.name: Piece(_cut(flat, place), _cut(flat.grad, place))
            for group in self._engine.basic_optimizer.param_groups
            for flat in group["params"]
            if flat.grad is not None
            for place in self._places.get(id(flat), ())
        }


def _cut(flat: Tensor, place: _Place) -> Tensor:
    piece = flat.detach()
    if piece.shape == place.shape and piece.numel() == place.size:
        return piece
    piece = piece.view(-1).narrow(0, place.start, place.size)
    if place.size == torch().Size(place.shape).numel():
        return piece.view(place.shape)
    piece.ds_shape = place.shape  # So that a copy says that it is a share.
    return piece


def _layout(zero: Any, named: Mapping[str, Tensor]) -> Iterator[tuple[Tensor, Tensor, int, int]]:
    """Each parameter, the optimizer's tensor that holds it, and the start and size in there."""
    own = vars(zero)
    if flats := own.get("fp32_partitioned_groups_flat") or own.get("fp32_groups_flat"):
        for flat, group in zip(flats, zero.fp16_groups, strict=True):  # Stage 3, or 0 in 16 bits
            start = 0
            for each in group:
                is_cut = hasattr(each, "ds_tensor")
                yield each, flat, start, unpadded_size(each) if is_cut else each.numel()
                start += each.ds_tensor.ds_numel if is_cut else each.numel()
    elif flats := own.get("single_partition_of_fp32_groups") or own.get(
        "fp32_groups_flat_partition"
    ):
        for each in named.values():  # Stages 1 and 2
            if mapping := getattr(each, "_hp_mapping", None):
                address = mapping.hp_fragment_address
                yield each, flats[mapping.param_group_index], address.start, address.numel
    elif copies := own.get("fp32_groups"):
        for group, masters in zip(zero.fp16_groups, copies, strict=True):
            for each, master in zip(group, masters, strict=True):
                yield each, master, 0, each.numel()
    else:
        for each in named.values():
            yield each, each, 0, each.numel()
