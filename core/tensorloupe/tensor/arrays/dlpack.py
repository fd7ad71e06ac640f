"""DLPack exchange, also of bfloat16 and float8.

numpy speaks DLPack for its own types only. The others cross it as unsigned integers of their
width, with the type code in the capsule rewritten on the way.
"""

import ctypes
from typing import Any

import numpy as np

from tensorloupe.tensor.dtypes import Array, as_dtype, dtype_name

_UNSIGNED = 1
_CODES = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
_NAMES = {code: name for name, code in _CODES.items()}


class _TensorHead(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _VersionedHead(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _TensorHead),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _head(capsule: object) -> Any:
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        return _VersionedHead.from_address(address).tensor
    return _TensorHead.from_address(address)


def export(values: Array, **options: Any) -> object:
    """The capsule that `values.__dlpack__(**options)` would give if numpy knew every type."""
    code = _CODES.get(dtype_name(values.dtype))
    if code is None:
        return values.__dlpack__(**options)
    capsule = values.view(f"u{values.itemsize}").__dlpack__(**options)
    _head(capsule).code = code
    return capsule


def receive(producer: Any) -> Array:
    """A DLPack producer's values: shared if they are in main memory, and copied if not."""
    relay = _Relay(producer)
    on_cpu = producer.__dlpack_device__()[0] == 1
    values = np.from_dlpack(relay) if on_cpu else np.from_dlpack(relay, device="cpu")
    return values if relay.type_name is None else values.view(as_dtype(relay.type_name))


class _Relay:
    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.type_name: str | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        head = _head(capsule)
        self.type_name = _NAMES.get(head.code)
        if self.type_name is not None:
            head.code = _UNSIGNED
        return capsule
