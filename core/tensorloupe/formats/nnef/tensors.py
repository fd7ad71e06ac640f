"""A .dat file: a header of 128 bytes, and one tensor."""

import struct
import sys
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray, Unreadable
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.arrays.strided import stored
from tensorloupe.tensor.dtypes import UNKNOWN, Array
from tensorloupe.tensor.encodings import Encoding, plain
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.text import counted

MAGIC = b"\x4e\xef"
_HEADER = struct.Struct("<2sBxII8IIHHI72x")
_FLOAT, _UNSIGNED, _QUANTIZED_UNSIGNED, _QUANTIZED_SIGNED, _SIGNED, _BOOL = range(6)
_QUANTIZED = (_QUANTIZED_UNSIGNED, _QUANTIZED_SIGNED)
_TRACT = 0x5452
_STRING, _Q4_0_IN_PAIRS, _Q4_0 = 0x1000, 0x2040, 0x3040


class Tensor(NamedTuple):
    array: LazyArray
    damage: str = ""
    is_quantized: bool = False
    """Whether its header says that its integers are codes."""


def read_tensor(storage: Storage) -> Tensor:
    name = storage.name
    if storage.size < _HEADER.size:
        raise Error(f"{cut_off(storage, _HEADER.size, exactly=False)}, in its header.")
    fields = _HEADER.unpack(storage.read(0, _HEADER.size))
    magic, version, size, rank, *lengths, bits, kind, vendor, parameter = fields
    if magic != MAGIC or version != 1 or rank > len(lengths):
        raise Error(f"{name} is damaged: it does not have the header of an NNEF 1 tensor.")
    shape = limits.checked_shape(name, "its tensor", lengths[:rank])
    if kind == _STRING and vendor == _TRACT:
        return Tensor(_strings(storage, shape))
    if kind == _UNSIGNED and parameter:  # How the first versions marked signed integers.
        kind = _SIGNED
    encoding = _encoding(vendor, kind, bits)
    if encoding is None:
        what = f"item type {kind:#x} of vendor {vendor:#x}, with {bits:,} bits"
        backing = Backing(f"type {kind:#x}", 8 * size / max(prod(shape), 1), size)
        reason = f"{name} has the {what}, which is not known."
        return Tensor(Unreadable(UNKNOWN, shape, reason, backing))
    array = stored(storage, _HEADER.size, encoding, shape)
    needed = encoding.bytes_for(prod(shape))
    if needed % 2**32 != size:  # tract lets the length wrap around.
        fault = f"{name} is damaged: it claims {counted(size, 'byte')}, but needs {needed:,}."
    elif _HEADER.size + needed > storage.size:
        fault = f"{cut_off(storage, _HEADER.size + needed)}."
    else:
        # tract marks all its integers so, lengths and indices too.
        return Tensor(array, is_quantized=kind in _QUANTIZED and bits == 8)
    return Tensor(Unreadable(array.dtype, shape, fault, array.backing), fault)


def _encoding(vendor: int, kind: int, bits: int) -> Encoding | None:
    if kind in (_Q4_0, _Q4_0_IN_PAIRS):
        decode = partial(_decode_q4_0, in_pairs=kind == _Q4_0_IN_PAIRS)
        return Encoding("Q4_0", np.dtype(np.float32), 32, 18, decode)
    if kind == _BOOL and bits in (1, 8):
        return Encoding("bool", np.dtype(bool), 8 // bits, 1, _bits if bits == 1 else _nonzero)
    widths: tuple[int, ...] = (8, 16, 32, 64)
    if vendor == _TRACT and kind == _FLOAT:
        code, widths = "c", (64, 128)
    elif vendor == 0 and kind == _FLOAT:
        code, widths = "f", (16, 32, 64)
    elif vendor == 0 and kind <= _SIGNED:
        code = "u" if kind in (_UNSIGNED, _QUANTIZED_UNSIGNED) else "i"
    else:
        return None
    if bits not in widths:
        return None
    return plain(np.dtype(f"{code}{bits // 8}"), swapped=sys.byteorder == "big")


def _bits(raw: Array) -> Array:
    return np.unpackbits(raw).view(bool)


def _nonzero(raw: Array) -> Array:
    return raw.astype(bool)


def _decode_q4_0(raw: Array, *, in_pairs: bool) -> Array:
    """A float16 scale and 32 nibbles. A byte holds neighbours, or values that are 16 apart."""
    blocks = raw.reshape(-1, 18)
    scales = blocks[:, :2].copy().view("<f2").astype(np.float32)
    codes = np.stack([blocks[:, 2:] & 15, blocks[:, 2:] >> 4], axis=2 if in_pairs else 1)
    with np.errstate(invalid="ignore"):
        values: Array = scales * (codes.reshape(-1, 32).astype(np.float32) - 8)
    return values.reshape(-1)


def _strings(storage: Storage, shape: Shape) -> LazyArray:
    """Each follows its length, so none can be found without reading those before it."""
    limits.check(storage.name, storage.size, limits.HEADER_BYTES, "bytes of strings")
    data, at = storage.read(0, storage.size), _HEADER.size
    strings: list[str] = []
    while len(strings) < prod(shape):
        start = at + 4
        at = start + int.from_bytes(data[at:start], "little")
        if at > len(data):
            raise Error(f"{cut_off(storage, at, exactly=False)}.")
        strings.append(data[start:at].decode(errors="replace"))
    return InMemory(np.array(strings, object).reshape(shape))
