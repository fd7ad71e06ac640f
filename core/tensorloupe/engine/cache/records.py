"""Results as bytes, exact to the last bit. Unpacking gives plain data and never runs anything."""

from hashlib import sha256
from typing import Any

import msgpack
import numpy as np

_LONG_INTEGER, _FLOATS = 0, 1


def packed(data: object) -> bytes:
    """Of None, numbers, text, bytes, float64 vectors, and tuples, lists and dicts of them."""
    return bytes(packer().pack(data))


def packer() -> Any:
    """Its `pack` is `packed`, for many values in a row."""
    return msgpack.Packer(default=_extended, unicode_errors="surrogatepass", buf_size=4096)


def unpacked(data: bytes) -> Any:
    """Every list comes back as a tuple."""
    return msgpack.unpackb(data, use_list=False, ext_hook=_restored, unicode_errors="surrogatepass")


def digest(*data: object) -> bytes:
    return sha256(packed(data)).digest()


def _extended(value: object) -> object:
    if isinstance(value, int):
        return msgpack.ExtType(_LONG_INTEGER, hex(value).encode())
    if isinstance(value, np.integer | np.bool_ | np.float32):
        return value.item()
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == np.float64:
        return msgpack.ExtType(_FLOATS, value.astype("<f8").tobytes())
    raise TypeError(f"A {type(value).__name__} cannot be cached.")


def _restored(code: int, data: bytes) -> object:
    return int(data, 16) if code == _LONG_INTEGER else np.frombuffer(data, "<f8").astype(np.float64)
