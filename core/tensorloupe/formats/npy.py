""".npy: a header that is a Python literal, and one array's bytes."""

import ast
import re
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents, joined
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.common.ndarrays import arrays_at, note_for
from tensorloupe.formats.pickles import add_pickle
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.dtypes import DType
from tensorloupe.tensor.regions import Shape

_MAGIC = b"\x93NUMPY"
_LONE_NAME = "array"
"""The same for every file, so that two of them pair."""


def read(storage: Storage, folder: Folder) -> Contents:
    contents = Contents(storage.name, "NumPy .npy")
    end = add_array(contents, "", storage)
    # Calling np.save again on an open file appends another array.
    while end + len(_MAGIC) <= storage.size and storage.read(end, len(_MAGIC)) == _MAGIC:
        end = add_array(contents, "", storage, end)
    return contents


def add_array(contents: Contents, name: str, storage: Storage, start: int = 0) -> int:
    """List the array at `start` under `name`, which may be empty, and give its end."""
    dtype, shape, fortran, offset = _header(storage, start)
    if dtype.hasobject:
        return add_pickle(storage, offset, contents, prefix=name, lone_name=_LONE_NAME)
    end = offset + prod(shape) * dtype.itemsize
    if end > storage.size:
        contents.damage.append(f"{cut_off(storage, end)}.")
    for path, array in arrays_at(storage, offset, dtype, shape, fortran=fortran):
        if end > storage.size:
            array = Unreadable(array.dtype, array.shape, contents.damage[-1], array.backing)
        contents.add(reduce(joined, path, name) or _LONE_NAME, array, note_for(array.dtype))
    return end


def add_lost_array(contents: Contents, name: str, beginning: Storage, reason: str) -> None:
    """List an array of which little more than the header is left."""
    dtype, shape, fortran, offset = _header(beginning, 0)
    for path, array in arrays_at(beginning, offset, dtype, shape, fortran=fortran):
        lost = Unreadable(array.dtype, array.shape, reason, array.backing)
        contents.add(reduce(joined, path, name), lost)


def _header(storage: Storage, start: int) -> tuple[DType, Shape, bool, int]:
    """The array's dtype and shape, whether it is in Fortran order, and where its bytes start."""
    opening = storage.read(start, 10)
    if not opening.startswith(_MAGIC):
        raise Error(f"{storage.name} is damaged: it does not start as an .npy file does.")
    version = opening[6]
    if version not in (1, 2, 3):
        raise Error(f"{storage.name} is in version {version} of the .npy format, which is unknown.")
    field = opening[8:] if version == 1 else storage.read(start + 8, 4)
    length, at = int.from_bytes(field, "little"), start + 8 + len(field)
    limits.check(storage.name, length, limits.NPY_HEADER_BYTES, "bytes of header")
    if at + length > storage.size:
        raise Error(f"{cut_off(storage, at + length, exactly=False)}, and with them its array.")
    try:
        text = storage.read(at, length).decode("utf-8" if version == 3 else "latin-1")
        # Python 2 wrote some lengths as 3L.
        header = ast.literal_eval(re.sub(r"(?<=[0-9])L(?=[,)])", "", text))
        dtype, lengths, fortran = _dtype(header["descr"]), header["shape"], header["fortran_order"]
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError, MemoryError):
        raise Error(f"{storage.name} is damaged: its header does not describe an array.") from None
    shape = limits.checked_shape(storage.name, _LONE_NAME, lengths)
    return dtype, shape, bool(fortran), at + length


def _dtype(description: Any) -> DType:
    try:
        return descr_to_dtype(description)
    except TypeError:
        # Some of ml_dtypes' types are saved under a code that numpy does not know, such as <f1.
        if unknown := re.fullmatch(r"[<>|][A-Za-z]([1-8])", description):
            return np.dtype(f"V{unknown[1]}")
        raise
