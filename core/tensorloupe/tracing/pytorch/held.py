"""The weights that one module holds, as it computes with them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tensorloupe.live.probe.hooks import Module
from tensorloupe.live.probe.tensors import Tensor, local, torch
from tensorloupe.tensor.arrays.foreign import as_array
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.regions import Shape

_ERRORS = {8: 0.015, 4: 0.12}
"""Of rounding normal weights to so many bits, with a scale for each row or group."""
_CODES = ("qweight", "weight_packed", "W_q")
_PARTS = ("_g", "_v", "_orig", "_u", "_mask")
"""Of a weight that a hook works out: weight norm, spectral norm and pruning."""


class Held(NamedTuple):
    name: str
    shape: Shape
    dtype: str
    array: LazyArray | None
    error: float


def held_by(module: Module) -> Iterator[Held]:
    for name, tensor in _tensors(module).items():
        if not torch().nn.parameter.is_lazy(tensor):
            yield _held(name, tensor)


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
    lib = torch()
    shape, dtype = tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")
    if tensor.is_quantized:
        return Held(name, shape, dtype, as_array(tensor), _ERRORS[4 if "4x2" in dtype else 8])
    if tensor.is_meta or hasattr(tensor, "_local_tensor"):  # Offloaded, or one rank's share.
        return Held(name, shape, dtype, None, 0.0)
    if (values := local(tensor)) is None:
        kind = type(tensor).__name__
        with suppress(Exception):  # Whatever its class raises, the weight is only left unknown.
            plain = local(tensor.detach().dequantize())
            if plain is not None:
                return Held(name, shape, kind, as_array(plain), _ERRORS[8 if "8" in kind else 4])
        return Held(name, shape, kind, None, _ERRORS[4])
    is_codes = tensor.dtype is not lib.bool and (tensor.itemsize == 1 or name in _CODES)
    if is_codes and tensor.ndim > 1 and "mask" not in name and name != "bias":
        is_whole_byte = tensor.dtype is lib.int8 or tensor.is_floating_point()
        error = 0.03 if tensor.is_floating_point() else _ERRORS[8 if is_whole_byte else 4]
        return Held(name, shape, dtype, None, error)
    return Held(name, shape, dtype, as_array(values), 0.0)
