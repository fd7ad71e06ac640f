"""Quantized weights in a running module: their values, and how coarse they are."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tensorloupe.anatomy.quantization.schemes import decoded_weights
from tensorloupe.anatomy.weight import EVEN_ERRORS, Weight
from tensorloupe.live.probe.hooks import Module
from tensorloupe.live.probe.tensors import Tensor, local, torch
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.foreign import as_array
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, as_reals
from tensorloupe.tensor.snapshot import Entry, Snapshot

PREFIX = "layer."
_PACKED = ("qweight", "weight_packed", "W_q")
_ERRORS = {"float8": 0.03, "8": 0.015}
_FOUR_BIT_ERROR = 0.12
"""These are of rounding normal weights, with a scale for each row or group."""
_SAMPLE = 2**16
_SMALLEST_GROUP = 32


def are_codes(name: str, tensor: Tensor) -> bool:
    """Old models keep a causal mask in bytes, and call it a bias."""
    is_narrow = tensor.dtype is not torch().bool and (tensor.itemsize == 1 or name in _PACKED)
    return bool(is_narrow and tensor.ndim > 1 and "mask" not in name and name != "bias")


def decoded_in(module: Module) -> Iterator[Weight]:
    """Those that it would save in a known scheme. Kernels repack GPTQ's in ways of their own."""
    saved: dict[str, object] = {}
    module._save_to_state_dict(saved, PREFIX, False)
    entries = {}
    for name, tensor in saved.items():
        if isinstance(tensor, torch().Tensor) and (values := local(tensor)) is not None:
            with suppress(Error):
                entries[name] = Entry(as_array(values))
    for weight in decoded_weights(Snapshot("", "", entries)):
        if not (weight.obstacle or weight.name.endswith(_PACKED)):
            yield weight


def error_by_name(kind: str) -> float:
    """Bytes without a sign hold two codes each."""
    name = kind.lower().replace("quint8", "8").replace("uint8", "")
    return next((error for sign, error in _ERRORS.items() if sign in name), _FOUR_BIT_ERROR)


def error_of(weight: Weight) -> float:
    values = _sample(weight.array)
    if weight.allowance is None or not values.any():
        return _FOUR_BIT_ERROR
    steps = _sample(weight.allowance.steps)
    return _finite(weight.allowance.usual * np.linalg.norm(steps) / np.linalg.norm(values))


def error_by_spacing(array: LazyArray) -> float:
    """At the least. Values that share a scale lie whole steps apart, and some just one."""
    values = _sample(array)
    groups = values[: values.size // _SMALLEST_GROUP * _SMALLEST_GROUP].reshape(-1, _SMALLEST_GROUP)
    with np.errstate(all="ignore"):
        gaps = np.diff(np.sort(groups))
        steps = np.where(gaps > 0, gaps, np.inf).min(axis=1) / np.sqrt(
            np.square(groups).mean(axis=1)
        )
    return _finite(EVEN_ERRORS * np.median(steps)) if steps.size else 0.0


def _sample(array: LazyArray) -> Array:
    return as_reals(array.run(0, min(array.size, _SAMPLE)))


def _finite(error: float | np.floating) -> float:
    return float(error) if np.isfinite(error) else _FOUR_BIT_ERROR
