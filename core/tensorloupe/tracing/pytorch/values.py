"""The tensors among a call's arguments and results, each stored once."""

import dataclasses
import hashlib
import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tensorloupe.live.probe.hooks import Module
from tensorloupe.live.probe.tensors import Tensor, local, torch
from tensorloupe.tensor.arrays.foreign import as_array
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tracing.ledger import Ledger

_MOST_NESTED = 4
_PIECE = 2**22


def slots_in(value: Any, slot: str = "", depth: int = _MOST_NESTED) -> Iterator[tuple[str, Tensor]]:
    """A bare tensor has no slot. A cache is state, and would be stored again by every layer."""
    if isinstance(value, torch().Tensor):
        yield slot, value
    elif depth and not type(value).__name__.endswith("Cache"):
        for key, item in _items(value):
            yield from slots_in(item, f"{slot}.{key}" if slot else str(key), depth - 1)


def _items(value: Any) -> Sequence[tuple[object, object]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value):
        return [(each.name, getattr(value, each.name, None)) for each in dataclasses.fields(value)]
    return ()


def positional_names(module: Module) -> list[str]:
    try:
        parameters = inspect.signature(module.forward).parameters.values()
    except (TypeError, ValueError):  # TorchScript's methods, and builtins.
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def arguments(
    names: Sequence[str], args: Sequence[object], kwargs: Mapping[str, object]
) -> list[tuple[str, Tensor]]:
    """In the order of the parameters, however they were passed. One with no name has its place."""
    given = {names[at] if at < len(names) else str(at): arg for at, arg in enumerate(args)}
    given |= {name: kwargs[name] for name in names if name in kwargs} | dict(kwargs)
    return list(slots_in(given, depth=_MOST_NESTED + 1))


def readable(tensor: Tensor) -> Tensor | None:
    """A plain tensor with its values, if it has any."""
    if tensor.is_nested:
        return tensor.detach().to_padded_tensor(0.0)
    if (values := local(tensor)) is None:
        return None
    if values.is_quantized:
        return values.dequantize()
    return values if values.layout is torch().strided else values.to_dense()


def digest_of(array: LazyArray) -> Hashable:
    digest = hashlib.sha1(usedforsecurity=False)
    for start in range(0, array.size, _PIECE):
        run = np.ascontiguousarray(array.run(start, min(start + _PIECE, array.size)))
        digest.update(run.view(np.uint8).data)
    return array.dtype, array.shape, digest.digest()


class Values:
    """Gives a tensor the name that it had, as long as it is the same memory and unchanged.

    torch's version counter is not enough to tell: inference mode has none, and neither `.data` nor
    a custom kernel moves it.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._known: WeakKeyDictionary[Any, dict[Hashable, str]] = WeakKeyDictionary()

    def keep(self, name: str, tensor: Tensor) -> tuple[str, LazyArray] | None:
        if (values := readable(tensor)) is None:
            return None
        array = as_array(values)
        holder = tensor if tensor.is_nested or tensor.is_quantized else values
        views = self._known.setdefault(_memory_of(holder), {})
        version = None if values.is_inference() else values._version
        key = values.storage_offset(), values.stride(), version, digest_of(array)
        if key not in views:
            views[key] = self._ledger.keep(name, array)
        return views[key], array


def _memory_of(tensor: Tensor) -> object:
    return (tensor.values() if tensor.is_nested else tensor).untyped_storage()
