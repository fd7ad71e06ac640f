"""Stand-ins for the functions with which PyTorch rebuilds its tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.pickled.machine import load
from tensorloupe.formats.pickled.meanings import Meaning, Resolver, first_argument
from tensorloupe.formats.pickled.records import PERSISTENT, Mentions, Record
from tensorloupe.formats.pytorch import legacy
from tensorloupe.formats.pytorch.dtypes import encoding_of, unreadable
from tensorloupe.formats.pytorch.quantized import dequantized
from tensorloupe.formats.pytorch.sparse_layouts import sparse
from tensorloupe.formats.pytorch.storages import Reference, Storages, as_reference, is_reference
from tensorloupe.formats.pytorch.wrappers import WRAPPERS
from tensorloupe.storage.base import BytesStorage, Storage
from tensorloupe.tensor.arrays.derived import Derived, cast
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable

_FROM_BYTES = "torch.storage._load_from_bytes"


def torch_meanings(storages: Storages, mentions: Mentions) -> Mapping[str, Meaning]:
    views = _Views(storages, mentions)
    rebuilders: dict[str, Meaning] = {
        "tensor": views.dense,
        "tensor_v2": views.dense,
        "tensor_v3": views.dense,
        "qtensor": views.quantized,
        "device_tensor_from_cpu_tensor": _from_device,
        "device_tensor_from_numpy": _from_device,
        "xla_tensor": _from_device,
        "meta_tensor_no_storage": _meta,
        "sparse_tensor": sparse,
        "sparse_csr_tensor": sparse,
    }
    return {
        **{f"torch._utils._rebuild_{name}": meaning for name, meaning in rebuilders.items()},
        **WRAPPERS,
        "torch.Size": first_argument,
        "torch.jit._pickle.restore_type_tag": first_argument,
        **{
            f"torch.jit._pickle.build_{kind}list": first_argument
            for kind in ("int", "double", "bool", "tensor")
        },
        PERSISTENT: views.bare_storage,
        _FROM_BYTES: views.bare_storage,
    }


class _Views:
    """The meanings that need a storage."""

    def __init__(self, storages: Storages, mentions: Mentions) -> None:
        self._storages = storages
        self._mentions = mentions
        self._embedded: dict[int, Reference] = {}

    def bare_storage(self, record: Record, resolve: Resolver) -> object:
        if record.name == PERSISTENT and not is_reference(record.args[0]):
            return record
        key, type_name, length, window = self._reference(record, resolve)
        start, length = window or (0, length)
        shape = limits.checked_shape(resolve.source, key, (length,))
        return self._storages.view(key, type_name, start, shape, (1,))

    def dense(self, record: Record, resolve: Resolver) -> LazyArray:
        rest = list(record.args[6:])  # After the view, requires_grad and the hooks.
        dtype = rest.pop(0).name.removeprefix("torch.") if record.name.endswith("_v3") else None
        array = self._view(record, resolve, dtype)
        flags = rest[0].named() if rest and isinstance(rest[0], Record) else {}
        for flag, function in (("conj", np.conjugate), ("neg", np.negative)):
            if flags.get(flag) and not isinstance(array, Unreadable):
                if array.dtype == bool:
                    raise TypeError
                array = Derived(function, array.dtype, array)
        return array

    def quantized(self, record: Record, resolve: Resolver) -> LazyArray:
        _scheme, *parameters = map(resolve, record.args[4])
        return dequantized(self._view(record, resolve), *parameters)

    def _view(self, record: Record, resolve: Resolver, dtype: str | None = None) -> LazyArray:
        storage, offset, lengths, strides = record.args[:4]
        key, type_name, _, window = self._reference(storage, resolve)
        shape = limits.checked_shape(resolve.source, f"storage {key}", resolve(lengths))
        start = offset + window[0] if window else offset
        return self._storages.view(key, dtype or type_name, start, shape, tuple(resolve(strides)))

    def _reference(self, record: Record, resolve: Resolver) -> Reference:
        if record.name == PERSISTENT and is_reference(record.args[0]):
            reference = as_reference(record.args[0])
            self._storages.sizes[reference.key] = reference.nbytes or 0
            return reference
        if record.name != _FROM_BYTES:
            raise ValueError
        data = resolve(record.args[0])
        if id(data) not in self._embedded:
            self._embedded[id(data)] = self._embed(data, resolve.source)
        return self._embedded[id(data)]

    def _embed(self, data: Any, source: str) -> Reference:
        """Under plain `pickle`, each storage is a whole legacy stream of its own."""
        storage = data if isinstance(data, Storage) else BytesStorage(source, data)
        _magic, start = load(storage, 0, self._mentions)
        stream = legacy.read_stream(storage, start, self._mentions)
        reference = as_reference(stream.root.args[0])
        key = f"#{len(self._embedded)}"  # Its own is an address, which another may have had too.
        self._storages.found[key] = stream.find(reference.key)
        return reference._replace(key=key)


def _from_device(record: Record, resolve: Resolver) -> object:
    array = resolve(record.args[0])
    encoding = encoding_of(record.args[1].name.removeprefix("torch."))
    readable = isinstance(array, LazyArray) and not isinstance(array, Unreadable)
    return cast(array, encoding.dtype) if readable and encoding else array


def _meta(record: Record, resolve: Resolver) -> Unreadable:
    dtype, lengths = record.args[:2]
    shape = limits.checked_shape(resolve.source, "a meta tensor", resolve(lengths))
    reason = f"{resolve.source} has no values for this tensor: it was saved from the meta device."
    return unreadable(dtype.name.removeprefix("torch."), shape, reason)
