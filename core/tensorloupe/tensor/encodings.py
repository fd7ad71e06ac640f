"""How values are laid down as bytes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tensorloupe.tensor.dtypes import Array, DType, Kind, dtype_name, kind_of, native


class _AsTheyAre(partial[Array]):
    """Marks a decoder that only views native bytes."""


class AsInGgml(partial[Array]):
    """Marks the decoder of ggml's native blocks of the encoding's name: a kernel may replace it."""


@dataclass(frozen=True, slots=True)
class Encoding:
    """Blocks of `block_bytes` bytes that each decode to `block_values` values of `dtype`."""

    name: str
    dtype: DType
    block_values: int
    block_bytes: int
    decode: Callable[[Array], Array]
    """From a flat uint8 array of whole blocks to a flat array of values. May overwrite it."""

    @property
    def is_plain(self) -> bool:
        """Whether the bytes are the values."""
        return isinstance(self.decode, _AsTheyAre)

    @property
    def bits(self) -> float:
        """For each value."""
        return 8 * self.block_bytes / self.block_values

    def bytes_for(self, count: int) -> int:
        return -(-count // self.block_values) * self.block_bytes


@cache
def plain(dtype: DType, *, swapped: bool = False) -> Encoding:
    """One value after another. `swapped` is for a foreign byte order that `dtype` does not tell."""
    target = native(dtype)
    decode = _AsTheyAre(_view, dtype=dtype) if dtype == target else partial(_view, dtype=dtype)
    if swapped:
        width = dtype.itemsize // (2 if kind_of(dtype) is Kind.COMPLEX else 1)
        decode = partial(_swap, dtype=dtype, width=width)
    return Encoding(dtype_name(target), target, 1, dtype.itemsize, decode)


@cache
def packed(dtype: DType, bits: int) -> Encoding:
    """Values of 1, 2 or 4 bits that share a byte, the first in its lowest bits."""
    decode = partial(_unpack, dtype=dtype, bits=bits)
    return Encoding(dtype_name(dtype), dtype, 8 // bits, 1, decode)


def _view(raw: Array, dtype: DType) -> Array:
    return raw.view(dtype)


def _swap(raw: Array, dtype: DType, width: int) -> Array:
    return raw.view(f"u{width}").byteswap(inplace=True).view(dtype)


def _unpack(raw: Array, dtype: DType, bits: int) -> Array:
    fields = np.empty((raw.size, 8 // bits), np.uint8)
    for field in range(8 // bits):
        fields[:, field] = (raw >> (field * bits)) & ((1 << bits) - 1)
    return fields.reshape(-1).view(dtype)
