"""safetensors: the length of a JSON header, the header, and the tensors' bytes end to end."""

import json
import sys
from collections.abc import Mapping
from functools import cache
from itertools import repeat
from math import prod
from typing import Any, NamedTuple, TypeAlias

import msgspec

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.formats.common.documents import flattened
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.common.type_codes import DTYPES
from tensorloupe.formats.trace import manifest
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.system.records import many
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray, Unreadable
from tensorloupe.tensor.arrays.stores import ByteStore
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.dtypes import UNKNOWN, as_dtype
from tensorloupe.tensor.encodings import Encoding, packed, plain
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry
from tensorloupe.tensor.text import counted, printable

# The format names these, but does not say how their six bits are packed into bytes.
_SIX_BITS = {"F6_E2M3": "float6_e2m3fn", "F6_E3M2": "float6_e3m2fn"}
_QUOTES = 10
"""Around a tensor's name, its three keys and its dtype."""
_LACKING = "{!r} lacks a dtype, shape or offsets"
_FAULTS = {
    "$.dtype": "the dtype of {!r} is not a name",
    "$.shape": "the shape of {!r} is not a list of lengths",
    "$.data_offsets": "the offsets of {!r} are not a range of bytes",
}


class _Fields(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


_decode_names = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_fields = msgspec.json.Decoder(_Fields).decode


class _Form(NamedTuple):
    """What many tensors have in common."""

    code: str
    shape: Shape
    size: int
    encoding: Encoding | None


_Texts: TypeAlias = Mapping[str, msgspec.Raw | bytes]
_Listing: TypeAlias = tuple[int, int, str, _Form]
"""The start and end of a tensor's bytes, and its name."""


def read(storage: Storage, folder: Folder) -> Contents:
    header, metadata, base = _header(storage)
    source = storage.name
    contents = Contents(source, "safetensors")
    listings = _listings(source, header)
    size = base + _check_layout(listings, storage.size - base, contents)

    arrays: list[LazyArray] = [
        Strided(ByteStore(storage, base + start, count, encoding), shape)
        if encoding
        else _undecodable(source, code, shape, end - start)
        for start, end, _, (code, shape, count, encoding) in listings
    ]
    lost = 0
    for at, (start, end, name, _) in enumerate(listings if size > storage.size else ()):
        if base + end > storage.size and end > start:
            array, reason = arrays[at], f"{source} is cut off before the end of {name!r}."
            arrays[at] = Unreadable(array.dtype, array.shape, reason, array.backing)
            lost += 1
    entries = many(Entry, len(arrays), array=arrays, file=repeat(source))
    for name, entry in zip(header, entries, strict=True):  # A loop lets the window's thread run.
        contents.entries[sys.intern(name)] = entry  # One name for all versions.
    if size > storage.size:
        whole = f"{len(listings) - lost:,} of {counted(len(listings), 'tensor')}"
        contents.damage.append(f"{cut_off(storage, size)}, which leaves {whole} whole.")
    if isinstance(metadata, dict):
        manifest.take(metadata, contents)
    if metadata is not None:
        contents.metadata = flattened(metadata, "" if isinstance(metadata, dict) else "metadata")
    return contents


def _header(storage: Storage) -> tuple[_Texts, Any, int]:
    """The text of each tensor's fields, the metadata, and where the data starts."""
    source, length = storage.name, int.from_bytes(storage.read(0, 8), "little")
    limits.check(source, length, limits.HEADER_BYTES, "bytes of header")
    if 8 + length > storage.size:
        raise Error(f"{cut_off(storage, 8 + length, exactly=False)}, and with them all tensors.")

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            twice = next(key for key, _ in pairs if fields.pop(key, fields) is fields)
            raise Error(f"{source} is damaged: its header lists {twice!r} twice.")
        return fields

    data = storage.read(8, length)
    try:
        if split := _split(data):
            header, metadata = split[0], json.loads(split[1].decode(), object_pairs_hook=unique)
        else:
            parsed = json.loads(data.decode(), object_pairs_hook=unique)
            metadata = parsed.pop("__metadata__", None)
            header = {name: json.dumps(fields).encode() for name, fields in parsed.items()}
    except (ValueError, RecursionError) as error:
        raise Error(f"{source} is damaged: its header is not JSON ({error}).") from None
    limits.check(source, len(header), limits.TENSORS, "tensors")
    return header, metadata, 8 + length


def _split(data: bytes) -> tuple[_Texts, bytes] | None:
    """The tensors' texts and the metadata's, in a third of the memory that parsing takes.

    None unless it is just as the library writes it: strict JSON, with no key more or twice.
    """
    try:
        header = _decode_names(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    quotes = 2 * ("__metadata__" in header)
    about = bytes(header.pop("__metadata__", b"null"))
    # msgspec takes the last of two equal keys in silence, but they would bring more quotes.
    quotes += about.count(b'"') + _QUOTES * len(header)
    return (header, about) if data.count(b'"') == quotes else None


def _listings(source: str, header: _Texts) -> list[_Listing]:
    listings, forms = [], dict[object, _Form]()
    for name, text in header.items():
        try:
            fields = _decode_fields(text)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            fault = next((it for at, it in _FAULTS.items() if at in str(error)), _LACKING)
            raise Error(f"{source} is damaged: {fault.format(name)}.") from None
        start, end = fields.data_offsets
        if not 0 <= start <= end < 2**63:
            raise Error(f"{source} is damaged: {_FAULTS['$.data_offsets'].format(name)}.")
        key = fields.dtype, fields.shape, end - start
        if (form := forms.get(key)) is None:
            form = forms[key] = _form(source, name, *key)
        listings.append((start, end, name, form))
    return listings


def _form(source: str, name: str, code: str, lengths: object, nbytes: int) -> _Form:
    shape = limits.checked_shape(source, name, lengths)
    encoding = _encoding(code)
    if encoding is not None and (needed := encoding.bytes_for(prod(shape))) != nbytes:
        raise Error(
            f"{source} is damaged: {name!r} has {counted(nbytes, 'byte')}, "
            f"but its dtype and shape need {needed:,}."
        )
    return _Form(code, shape, prod(shape), encoding)


def _check_layout(listings: list[_Listing], available: int, contents: Contents) -> int:
    """Refuse tensors that overlap, note bytes that belong to none, and give the data's length."""
    reach, used, previous = 0, 0, ""
    for start, end, name, _ in sorted(listings):
        if end > start:
            if start < reach:
                raise Error(f"{contents.source} is damaged: {previous!r} and {name!r} overlap.")
            reach, used, previous = end, used + end - start, name
    if stray := max(reach, available) - used:
        message = (
            f"{contents.source} has {counted(stray, 'byte')} outside any tensor, "
            "so the safetensors library will refuse it."
        )
        contents.findings.append(Finding("stray_bytes", "warning", (), message))
    return reach


def _encoding(code: str) -> Encoding | None:
    return _known_encoding(code) if code in DTYPES or code == "F4" else None


@cache
def _known_encoding(code: str) -> Encoding:
    if code == "F4":
        return packed(as_dtype("float4_e2m1fn"), 4)
    return plain(as_dtype(DTYPES[code]), swapped=sys.byteorder == "big")


def _undecodable(source: str, code: str, shape: Shape, nbytes: int) -> Unreadable:
    type_name = _SIX_BITS.get(code, printable(code))
    why = "whose packing is not specified" if code in _SIX_BITS else "which is not a known dtype"
    dtype = as_dtype(type_name) if code in _SIX_BITS else UNKNOWN
    backing = Backing(type_name, 8 * nbytes / max(prod(shape), 1), nbytes)
    return Unreadable(dtype, shape, f"{source} stores this tensor as {code!r}, {why}.", backing)
