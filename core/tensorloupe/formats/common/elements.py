"""Values that lie end to end in little-endian order, down to one bit each."""

from functools import cache, partial
from math import prod
from typing import Literal

import numpy as np

from tensorloupe.storage.base import BytesStorage, JoinedStorage, Storage
from tensorloupe.tensor.arrays.strided import Strided, stored
from tensorloupe.tensor.dtypes import Array, as_dtype
from tensorloupe.tensor.encodings import Encoding, packed, plain
from tensorloupe.tensor.regions import Shape

_PACKED = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}
_WIDENED = {"uint1": 1, "uint3": 3, "uint6": 6}


@cache
def encoding_named(name: str) -> Encoding | None:
    """None for the empty name, which stands for a type that is not known."""
    if name in _PACKED:
        return packed(as_dtype(name), _PACKED[name])
    if name in _WIDENED:
        return bit_fields(_WIDENED[name], "little")
    return plain(as_dtype(name), swapped=not np.little_endian) if name else None


@cache
def bit_fields(bits: int, order: Literal["little", "big"]) -> Encoding:
    """Unsigned integers of up to 8 bits, from the lowest bit of a byte on, or from its highest."""
    decode = partial(_fields, bits=bits, order=order)
    return Encoding(f"uint{bits}", np.dtype(np.uint8), 8, bits, decode)


def bytes_for(encoding: Encoding, shape: Shape) -> int:
    """The last block is stored only as far as it is used."""
    return -(-prod(shape) * encoding.block_bytes // encoding.block_values)


def laid_over(storage: Storage, offset: int, encoding: Encoding, shape: Shape) -> Strided:
    if offset + encoding.bytes_for(prod(shape)) > storage.size:
        zeros = BytesStorage(storage.name, bytes(encoding.block_bytes))
        storage = JoinedStorage(storage.name, [storage, zeros])
    return stored(storage, offset, encoding, shape)


def _fields(raw: Array, bits: int, order: Literal["little", "big"]) -> Array:
    rows = np.unpackbits(raw, bitorder=order).reshape(-1, bits)
    fields: Array = np.packbits(rows if order == "little" else rows[:, ::-1], 1, bitorder="little")
    return fields.reshape(-1)
