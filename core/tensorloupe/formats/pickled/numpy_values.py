"""numpy's arrays, scalars and dtypes in a pickle."""

import re
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.ndarrays import arrays_at
from tensorloupe.formats.pickled.meanings import ITEM_COST, Meaning, Resolver
from tensorloupe.formats.pickled.records import DICT, Global, Record
from tensorloupe.storage.base import BytesStorage, Storage
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.arrays.views import transpose
from tensorloupe.tensor.dtypes import DType, as_dtype, to_python
from tensorloupe.tensor.regions import Shape, unravel


def _dtype(record: Record, resolve: Resolver) -> DType:
    code = record.args[0]
    if isinstance(code, Global):
        module, _, name = code.name.rpartition(".")
        if module.startswith("ml_dtypes") and name.isidentifier():
            return as_dtype(name)
        code = "V0"  # A record array's.
    _, order, subarray, names, fields, width, _, _, *extra = record.state
    if subarray is not None:
        item, lengths = subarray
        shape = limits.checked_shape(resolve.source, "dtype", lengths)
        return np.dtype((_as_dtype(item, resolve), shape))
    if names is not None:
        by_name = fields.named()
        formats = [_as_dtype(by_name[name][0], resolve) for name in names]
        offsets = [by_name[name][1] for name in names]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": width})
    if not re.fullmatch(r"[biufcmMOSUV][0-9]*", code) or order not in ("<", ">", "|", "="):
        raise ValueError
    if code[0] in "mM":
        unit, count = resolve(extra[0][1][0]), extra[0][1][1]
        unit = unit.decode() if isinstance(unit, bytes) else unit
        if isinstance(unit, str) and unit != "generic":
            code += f"[{count:d}{unit}]"
    return np.dtype(object if code[0] == "O" else order + code)


def _as_dtype(value: object, resolve: Resolver) -> DType:
    dtype = resolve(value)
    if not isinstance(dtype, np.dtype):
        raise TypeError
    # Fields may overlap, so a small pickle could otherwise nest its way to billions of them.
    limits.check(resolve.source, _field_count(dtype), limits.FIELDS, "fields in one dtype")
    return dtype


def _field_count(dtype: DType) -> int:
    return sum(_field_count(dtype.base[name]) for name in dtype.base.names or ()) or 1


def _reconstructed(record: Record, resolve: Resolver) -> object:
    """`ndarray.__reduce__`: the state has the shape, the dtype and the values."""
    if not isinstance(record.state, tuple) or len(record.state) != 5:
        return record  # A subclass with a state of its own.
    _, shape, dtype, fortran, data = record.state
    return _array(data, dtype, shape, fortran is True or fortran == 1, resolve)


def _from_buffer(record: Record, resolve: Resolver) -> object:
    """Protocol 5. Order K comes with the shape as stored, and the order of its axes."""
    data, dtype, shape, order, *axes = record.args
    array = _array(data, dtype, shape, order == "F", resolve)
    if order != "K" or not axes:
        return array
    if isinstance(array, Record):
        return Record(DICT, pairs=[(name, transpose(part, axes[0])) for name, part in array.pairs])
    return transpose(array, axes[0])


def _from_jax(record: Record, _: Resolver) -> Record:
    function, args, state, *_aval = record.args
    return Record(function.name, tuple(args), state)


def _masked(record: Record, resolve: Resolver) -> Record:
    _, shape, dtype, fortran, data, mask, _ = record.state
    values = _array(data, dtype, shape, bool(fortran), resolve)
    if not isinstance(values, LazyArray):
        return Record(DICT, pairs=[("data", values)])
    hidden = _array(mask, np.dtype(bool), shape, bool(fortran), resolve)
    return Record(DICT, pairs=[("data", values), ("mask", hidden)])


def _scalar(record: Record, resolve: Resolver) -> object:
    dtype, data = record.args
    if not _as_dtype(dtype, resolve).itemsize:
        return ""
    array = _array(data, dtype, (), False, resolve)
    if not isinstance(array, LazyArray):
        return array
    (value,) = to_python(array.values())
    return str(value) if isinstance(value, complex) else value


def _array(data: Any, kind: object, lengths: object, fortran: bool, resolve: Resolver) -> Any:
    shape = limits.checked_shape(resolve.source, "array", lengths)
    dtype = _as_dtype(kind, resolve)
    data = resolve(data)
    if dtype.hasobject:
        resolve.charge(ITEM_COST * len(data))
        return _objects([resolve(item) for item in data], shape)
    if isinstance(data, str):
        resolve.charge(len(data))
        data = data.encode("latin-1")
    storage = data if isinstance(data, Storage) else BytesStorage(resolve.source, data)
    if storage.size != prod(shape) * dtype.itemsize:
        raise ValueError
    parts = list(arrays_at(storage, 0, dtype, shape, fortran=fortran))
    if dtype.names is None:
        return parts[0][1]
    return Record(DICT, pairs=[(".".join(path), array) for path, array in parts])


def _objects(items: list[object], shape: Shape) -> object:
    """An array of Python objects: a tensor of strings, or else a container to browse."""
    if len(items) != prod(shape):
        raise ValueError
    if all(isinstance(item, str) for item in items):
        return InMemory(np.array(items, object).reshape(shape))
    if len(shape) <= 1:
        return items if shape else items[0]
    names = (".".join(map(str, unravel(at, shape))) for at in range(len(items)))
    return Record(DICT, pairs=list(zip(names, items, strict=True)))


NUMPY: Mapping[str, Meaning] = {
    "numpy.dtype": _dtype,
    "numpy._core._internal._convert_to_stringdtype_kwargs": lambda *_: np.dtype(object),
    "numpy._core.multiarray._reconstruct": _reconstructed,
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _from_buffer,
    "numpy.ma.core._mareconstruct": _masked,
    "jax._src.array._reconstruct_array": _from_jax,
}
