"""ggml's tensors, for which llama-cpp-python has no bindings."""

import ctypes
from typing import Any

import numpy as np

from tensorloupe.formats.gguf.blocks import encoding_of
from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Array

INPUT = 1
"""The flag of a tensor that is filled from outside the graph."""
COMPUTE = 16
"""Newer releases give it to the nodes that they compute, and pass over a branch without it."""


class Tensor(ctypes.Structure):
    """`struct ggml_tensor`. Its axes run from the innermost outwards."""


Tensor._fields_ = [
    ("type", ctypes.c_int),
    ("buffer", ctypes.c_void_p),
    ("ne", ctypes.c_int64 * 4),
    ("nb", ctypes.c_size_t * 4),
    ("op", ctypes.c_int),
    ("op_params", ctypes.c_int32 * 16),
    ("flags", ctypes.c_int32),
    ("src", ctypes.POINTER(Tensor) * 10),
    ("view_src", ctypes.POINTER(Tensor)),
    ("view_offs", ctypes.c_size_t),
    ("data", ctypes.c_void_p),
    ("name", ctypes.c_char * 64),
]


def name_of(tensor: Tensor) -> str:
    return str(tensor.name.decode(errors="replace"))


def sources(tensor: Tensor) -> list[Tensor]:
    return [pointer.contents for pointer in tensor.src if pointer]


def owner(tensor: Tensor) -> Tensor:
    """The tensor whose memory it lies in."""
    found: Tensor = tensor.view_src.contents if tensor.view_src else tensor
    return found


def type_name(tensor: Tensor) -> str:
    encoding = encoding_of(tensor.type, big_endian=False)
    return encoding.name if encoding else ""


class Library:
    def __init__(self, library: Any) -> None:
        address, size = ctypes.c_void_p, ctypes.c_size_t

        def bound(name: str, result: Any, *more: Any) -> Any:
            return ctypes.CFUNCTYPE(result, address, *more)((name, library))

        self._name = bound("ggml_get_name", address)
        self._op = bound("ggml_op_desc", ctypes.c_char_p)
        self._bytes = bound("ggml_nbytes", size)
        self._copy = bound("ggml_backend_tensor_get", None, address, size, size)

    def tensor_at(self, address: int) -> Tensor:
        # The name comes after every field that is read here, so it would move with any of them.
        if self._name(address) - address != Tensor.name.offset:
            raise Error(
                "This llama.cpp lays its tensors out in a way that is not known; "
                "llama-cpp-python 0.3.16 to 0.3.38 can be traced."
            )
        return Tensor.from_address(address)

    def op(self, tensor: Tensor) -> str:
        return str(self._op(ctypes.addressof(tensor)).decode())

    def values(self, tensor: Tensor) -> Array | None:
        """A copy, with four axes in numpy's order. None if it is in blocks."""
        encoding = encoding_of(tensor.type, big_endian=False)
        if encoding is None or encoding.block_values > 1:
            return None
        address = ctypes.addressof(tensor)
        raw = np.empty(self._bytes(address), np.uint8)
        if raw.size:
            self._copy(address, raw.ctypes.data, 0, raw.size)
        return np.ndarray(tensor.ne[::-1], encoding.dtype, raw, strides=tensor.nb[::-1])
