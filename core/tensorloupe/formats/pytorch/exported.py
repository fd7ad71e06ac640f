"""What `torch.export.save` writes: a zip of programs, each with its weights and constants."""

import re
import sys
from typing import Any

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents, joined, surviving
from tensorloupe.formats.common.documents import read_json
from tensorloupe.formats.pickled.machine import load
from tensorloupe.formats.pytorch.dtypes import unreadable
from tensorloupe.formats.pytorch.listing import Listing
from tensorloupe.formats.pytorch.reader import add_saved, byte_order
from tensorloupe.formats.pytorch.storages import Storages
from tensorloupe.formats.zipped.archive import Archive
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray

# Since torch 2.9 a table of raw members; in 2.8 a torch.save for each program; before, for one.
_PART = re.compile(
    r"""(?P<root>([^/]*/)?)
    (?: data/(?P<kind>weights|constants)/(?P<program>[^/]+)(_(?P=kind)_config\.json|\.pt)
      | serialized_(state_dict|constants)\.(pt|json) )""",
    re.VERBOSE,
)
_SCALAR_TYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32"), 1)),
    **dict(enumerate(("float64", "complex32", "complex64", "complex128", "bool", "bfloat16"), 8)),
    **dict(enumerate(("uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"), 28)),
    **dict(enumerate(("float8_e5m2fnuz", "float8_e8m0fnu", "uint32", "uint64"), 32)),
}


def read(archive: Archive) -> Contents:
    parts = [part for part in map(_PART.fullmatch, archive.names) if part]
    if not parts:
        raise Error(
            f"{archive.name} is a PT2 archive with no table of weights, as when AOTInductor "
            "compiles them into its library; open the exported program instead."
        )
    listing = Listing(Contents(archive.name, "torch.export"))
    swapped = byte_order(archive, parts[0]["root"]) != sys.byteorder
    storages = Storages(archive.member, listing.contents, swapped)
    several = len({part["program"] for part in parts}) > 1
    for part in parts:
        prefix = (part["program"] or "") if several else ""
        with surviving(listing.contents.damage):
            member = archive.member(part.string)
            if part.string.endswith("_config.json"):
                folder = part.string.rpartition("/")[0]
                _add_table(member, folder, prefix, storages, listing)
            elif member.size:
                add_saved(Archive(member), listing, prefix)
    listing.contents.refuse_if_all_is_lost()
    return listing.finish()


def _add_table(
    table: Storage, folder: str, prefix: str, storages: Storages, listing: Listing
) -> None:
    payloads = read_json(table).get("config")
    if not isinstance(payloads, dict):
        raise Error(f"{table.name} is damaged: it does not list any weights.")
    for key, payload in payloads.items():
        name = joined(prefix, key)
        try:
            path = f"{folder}/{payload['path_name']}"
            if payload["use_pickle"]:
                _add_pickled(storages.find(path), name, listing)
            else:
                listing.contents.add(name, _raw(path, name, payload["tensor_meta"], storages))
        except limits.FATAL:
            raise
        except (Error, LookupError, TypeError) as error:
            broken = f"{table.name} is damaged: it describes {key!r} wrongly."
            reason = str(error) if isinstance(error, Error) else broken
            listing.contents.damage.append(reason)
            listing.contents.add(name, unreadable("unknown", (), reason))


def _add_pickled(member: Storage, name: str, listing: Listing) -> None:
    """A tensor subclass, or an object of another kind."""
    if member.read(0, 2) == b"PK":
        add_saved(Archive(member), listing, name)
    else:
        listing.add(load(member, 0, listing.mentions)[0], prefix=name)


def _raw(path: str, name: str, meta: Any, storages: Storages) -> LazyArray:
    source = storages.contents.source
    shape = limits.checked_shape(source, name, [length["as_int"] for length in meta["sizes"]])
    type_name = _SCALAR_TYPES.get(meta["dtype"], f"scalar type {meta['dtype']}")
    if _is_empty(path, storages) and all(shape):
        reason = f"{source} has no values for this tensor: it was a fake or meta tensor."
        return unreadable(type_name, shape, reason)
    strides = tuple(stride["as_int"] for stride in meta["strides"])
    return storages.view(path, type_name, meta["storage_offset"]["as_int"], shape, strides)


def _is_empty(path: str, storages: Storages) -> bool:
    try:
        return storages.find(path).size == 0
    except Error:  # The view says why.
        return False
