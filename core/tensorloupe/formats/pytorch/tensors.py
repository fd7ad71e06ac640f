"""Stand-ins for the functions with which PyTorch rebuilds its tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from tensorloupe.formats import limits
from tensorloupe.formats.contents import Contents
from tensorloupe.formats.pickled.meanings import Meaning, Resolver, first_argument
from tensorloupe.formats.pickled.records import DICT, ITSELF, PERSISTENT, Record
from tensorloupe.tensor.derived import Derived, cast
from tensorloupe.tensor.dtypes import as_dtype
from tensorloupe.tensor.encodings import Encoding, packed, plain
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.lazy import Backing, LazyArray, Unreadable
from tensorloupe.tensor.regions import Shape, row_major_strides
from tensorloupe.tensor.storage import Storage
from tensorloupe.tensor.stores import ByteStore
from tensorloupe.tensor.strided import Strided
from tensorloupe.tensor.views import reshape

_STORAGE_TYPES = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "UntypedStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
}
_SAME_IN_NUMPY = {
    *_STORAGE_TYPES.values(),
    *("uint16", "uint32", "uint64", "complex32", "bcomplex32"),
    *(f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
}
_FLOAT4_PAIR = "float4_e2m1fn_x2"


@dataclass(slots=True)
class Storages:
    """The storages that a checkpoint's pickle refers to by key."""

    find: Callable[[str], Storage]
    swapped: bool
    contents: Contents
    _found: dict[str, Storage | Error] = field(default_factory=dict)
    _stores: dict[tuple[str, str], ByteStore] = field(default_factory=dict)

    def store(self, key: str, encoding: Encoding) -> ByteStore | Error:
        if key not in self._found:
            try:
                self._found[key] = self.find(key)
            except limits.PastLimit:
                raise
            except Error as error:
                self._found[key] = error
        storage = self._found[key]
        if isinstance(storage, Error):
            return storage
        if (key, encoding.name) not in self._stores:
            count = storage.size // encoding.block_bytes * encoding.block_values
            self._stores[key, encoding.name] = ByteStore(storage, 0, count, encoding)
        return self._stores[key, encoding.name]


def torch_meanings(storages: Storages) -> Mapping[str, Meaning]:
    dense = partial(_dense, storages)
    rebuilders: dict[str, Meaning] = {
        "tensor": dense,
        "tensor_v2": dense,
        "tensor_v3": dense,
        "parameter": first_argument,
        "parameter_with_state": lambda record, _: _with_state(record.args[0], record.args[3]),
        "device_tensor_from_cpu_tensor": _from_device,
        "device_tensor_from_numpy": _from_device,
        "xla_tensor": _from_device,
        "meta_tensor_no_storage": _meta,
        "sparse_tensor": _sparse,
        "qtensor": _quantized,
    }
    return {
        **{f"torch._utils._rebuild_{name}": meaning for name, meaning in rebuilders.items()},
        **{f"torch._tensor._rebuild_from_type{version}": _subclass for version in ("", "_v2")},
        "torch.tensor._rebuild_from_type": _subclass,
        "torch.Size": first_argument,
        "torch.jit._pickle.restore_type_tag": first_argument,
        **{
            f"torch.jit._pickle.build_{kind}list": first_argument
            for kind in ("int", "double", "bool", "tensor")
        },
        PERSISTENT: partial(_bare_storage, storages),
    }


def _reference(record: Record) -> tuple[str, str, object]:
    """The key, the dtype's name and the length of the storage that a persistent id names."""
    ((tag, kind, key, _device, length),) = record.args
    if record.name != PERSISTENT or tag != "storage" or not isinstance(key, str):
        raise ValueError
    type_name = kind.name.rpartition(".")[2]
    return key, _STORAGE_TYPES.get(type_name, type_name), length


def _bare_storage(storages: Storages, record: Record, resolve: Resolver) -> object:
    reference = record.args[0]
    if not isinstance(reference, tuple) or reference[:1] != ("storage",):
        return record
    key, type_name, length = _reference(record)
    shape = limits.checked_shape(resolve.source, key, (length,))
    return _view(storages, key, type_name, 0, shape, (1,))


def _dense(storages: Storages, record: Record, resolve: Resolver) -> LazyArray:
    reference, offset, lengths, steps, *rest = record.args
    key, type_name, _ = _reference(reference)
    del rest[:2]  # requires_grad and the hooks.
    if record.name.endswith("_v3"):
        type_name = rest.pop(0).name.removeprefix("torch.")
    shape = limits.checked_shape(resolve.source, f"storage {key}", resolve(lengths))
    strides = tuple(resolve(steps))
    if not all(type(n) is int and abs(n) < 2**63 for n in (offset, *strides)):
        raise TypeError
    array = _view(storages, key, type_name, offset, shape, strides)
    flags = rest[0].named() if rest and isinstance(rest[0], Record) else {}
    for flag, function in (("conj", np.conjugate), ("neg", np.negative)):
        if flags.get(flag) and not isinstance(array, Unreadable):
            if array.dtype == bool:
                raise TypeError
            array = Derived(function, array.dtype, array)
    return array


def _view(
    storages: Storages, key: str, type_name: str, offset: int, shape: Shape, strides: Shape
) -> LazyArray:
    source = storages.contents.source
    encoding = _encoding(type_name, swapped=storages.swapped)
    if encoding is None:
        reason = f"{source} stores this tensor as {type_name!r}, which cannot be decoded."
        return _unreadable(type_name, shape, reason)
    listed_shape = shape
    if type_name == _FLOAT4_PAIR:
        # Torch counts pairs. We count values, as safetensors does, so the last axis doubles.
        listed_shape = (*shape[:-1], 2 * shape[-1]) if shape else (2,)
        offset, shape, strides = 2 * offset, (*shape, 2), (*(2 * n for n in strides), 1)

    store = storages.store(key, encoding)
    if isinstance(store, Error):
        return _lost(storages.contents, encoding, listed_shape, str(store))
    array = Strided(store, shape, None if strides == row_major_strides(shape) else strides, offset)
    if not array.fits_its_store():
        reason = f"{source} is damaged: a tensor reaches outside storage {key!r}."
        return _lost(storages.contents, encoding, listed_shape, reason)
    if too_large := limits.unstored(source, array.size, store.count):
        return Unreadable(array.dtype, listed_shape, too_large, array.backing)
    return array if listed_shape is shape else reshape(array, listed_shape)


def _lost(contents: Contents, encoding: Encoding, shape: Shape, reason: str) -> Unreadable:
    contents.damage.append(reason)
    return Unreadable(encoding.dtype, shape, reason)


def _encoding(type_name: str, *, swapped: bool = False) -> Encoding | None:
    if type_name == _FLOAT4_PAIR:
        return packed(as_dtype("float4_e2m1fn"), 4)
    return _plain_encoding(type_name, swapped) if type_name in _SAME_IN_NUMPY else None


@cache
def _plain_encoding(type_name: str, swapped: bool) -> Encoding | None:
    try:
        return plain(as_dtype(type_name), swapped=swapped)
    except Error:  # ml_dtypes has complex32 only from 0.6.
        return None


def _unreadable(type_name: str, shape: Shape, reason: str) -> Unreadable:
    if encoding := _encoding(type_name):
        return Unreadable(encoding.dtype, shape, reason)
    name = type_name.removesuffix("Storage").lower()
    return Unreadable(np.dtype("V1"), shape, reason, Backing(name, 8, 0))


def _with_state(tensor: object, state: object) -> object:
    """A tensor, with any attributes that were set on it beneath its name."""
    return Record(DICT, state=state, pairs=[(ITSELF, tensor)]) if state else tensor


def _subclass(record: Record, _: Resolver) -> object:
    function, _kind, args, state = record.args
    if function.name == "torch._utils._rebuild_wrapper_subclass":
        return Record(DICT, state=state)  # It has no values but those among its attributes.
    return _with_state(Record(function.name, tuple(args)), state)


def _from_device(record: Record, resolve: Resolver) -> object:
    array = resolve(record.args[0])
    encoding = _encoding(record.args[1].name.removeprefix("torch."))
    readable = isinstance(array, LazyArray) and not isinstance(array, Unreadable)
    return cast(array, encoding.dtype) if readable and encoding else array


def _meta(record: Record, resolve: Resolver) -> Unreadable:
    dtype, lengths = record.args[:2]
    shape = limits.checked_shape(resolve.source, "a meta tensor", resolve(lengths))
    reason = f"{resolve.source} has no values for this tensor: it was saved from the meta device."
    return _unreadable(dtype.name.removeprefix("torch."), shape, reason)


def _sparse(record: Record, resolve: Resolver) -> Unreadable:
    parts = [resolve(part) for part in record.args[1]]
    *_, values = (part for part in parts if isinstance(part, LazyArray))
    lengths = parts[parts.index(values) + 1]
    shape = limits.checked_shape(resolve.source, "a sparse tensor", lengths)
    reason = f"{resolve.source} stores this tensor as sparse, which this version cannot read."
    return Unreadable(values.dtype, shape, reason)


def _quantized(record: Record, resolve: Resolver) -> Unreadable:
    _, type_name, _ = _reference(record.args[0])
    shape = limits.checked_shape(resolve.source, "a quantized tensor", resolve(record.args[2]))
    reason = f"{resolve.source} stores this tensor as quantized, which this version cannot read."
    return _unreadable(type_name, shape, reason)
