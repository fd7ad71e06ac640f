"""The weights that one module holds, as it computes with them."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from tensorloupe.live.probe.hooks import Module
from tensorloupe.live.probe.tensors import Tensor, local, torch
from tensorloupe.tensor.arrays.foreign import as_array
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.regions import Shape
from tensorloupe.tracing.pytorch import codes

_PARTS = ("_g", "_v", "_orig", "_u", "_mask")
"""Of a weight that a hook works out: weight norm, spectral norm and pruning."""


class Held(NamedTuple):
    name: str
    shape: Shape
    dtype: str
    array: LazyArray | None
    error: float


def held_by(module: Module) -> Iterable[Held]:
    is_lazy = torch().nn.parameter.is_lazy
    own = {name: _held(name, t) for name, t in _tensors(module).items() if not is_lazy(t)}
    if any(each.error and each.array is None for each in own.values()):
        for weight in codes.decoded_in(module):
            name, *scales = (
                n.removeprefix(codes.PREFIX) for n in (weight.name, *weight.companions)
            )
            if name in own:
                array, error = weight.array, codes.error_of(weight)
                own[name] = Held(name, array.shape, own[name].dtype, array, error)
                own = {key: each for key, each in own.items() if key not in scales}
    return own.values()


def _tensors(module: Module) -> dict[str, Tensor]:
    lib = torch()
    own = dict(module.named_parameters(recurse=False, remove_duplicate=False))
    for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
        if name not in module._non_persistent_buffers_set:
            own[name] = buffer
    for name, made in vars(module).items():
        if isinstance(made, lib.Tensor) and (f"{name}_v" in own or f"{name}_orig" in own):
            own = {k: v for k, v in own.items() if k not in [name + part for part in _PARTS]}
            own[name] = made
    if lib.nn.utils.parametrize.is_parametrized(module):
        for name, steps in module.parametrizations.items():
            if module.training:  # Working it out may move a state or draw random numbers.
                own |= dict(steps.named_parameters(f"parametrizations.{name}"))
            else:
                with lib.no_grad():
                    own[name] = getattr(module, name)
    if hasattr(module, "_packed_params") and callable(getattr(module, "weight", None)):
        bias = module.bias() if hasattr(module, "bias") else None
        own = {"weight": module.weight()} | ({} if bias is None else {"bias": bias})
    return own


def _held(name: str, tensor: Tensor) -> Held:
    shape, dtype = tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")
    if tensor.is_meta or hasattr(tensor, "_local_tensor"):  # Offloaded, or one rank's share.
        return Held(name, shape, dtype, None, 0.0)
    if tensor.is_quantized or (values := local(tensor)) is None:
        kind = dtype if tensor.is_quantized else type(tensor).__name__
        error = codes.error_by_name(kind)
        with suppress(Exception):  # Whatever its class raises, the weight is only left unknown.
            if (plain := local(tensor.detach().dequantize())) is not None:
                array = as_array(plain)
                return Held(name, shape, kind, array, max(error, codes.error_by_spacing(array)))
        return Held(name, shape, kind, None, error)
    if codes.are_codes(name, tensor):
        return Held(name, shape, dtype, None, codes.error_by_name(dtype))
    return Held(name, shape, dtype, as_array(values), 0.0)
