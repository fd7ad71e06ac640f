"""llama.cpp's importance matrix: for each weight, the mean square of each of its inputs."""

import struct
from contextlib import closing
from pathlib import Path

import numpy as np

from tensorloupe.formats.local import open_path
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Array, as_reals

_SUMS = ".in_sum2"
_LARGEST = 2**31


def read_importance(path: Path) -> dict[str, Array]:
    """By the weight's name in GGUF, flat: a stack of experts has one run for each."""
    with closing(FileStorage(path)) as storage:
        is_gguf = storage.size >= 4 and storage.read(0, 4) == b"GGUF"
        found = {} if is_gguf or storage.size > _LARGEST else _older(storage.read(0, storage.size))
    if is_gguf:
        with closing(open_path(path)) as snapshot:
            for name in (name for name in snapshot.entries if name.endswith(_SUMS)):
                sums = np.atleast_2d(as_reals(snapshot.entries[name].array.values()))
                weight = name.removesuffix(_SUMS)
                counts = as_reals(snapshot.entry(f"{weight}.counts").array.values()).reshape(-1, 1)
                if len(counts) in (1, len(sums)):  # An expert that no token chose counts evenly.
                    found[weight] = np.divide(sums, counts, np.ones_like(sums), where=counts > 0)
    if not found or not all(np.isfinite(v).all() and (v >= 0).all() for v in found.values()):
        raise Error(f"{path} is not an importance matrix, as llama-imatrix writes it.")
    return {name: values.reshape(-1) for name, values in found.items()}


def _older(data: bytes) -> dict[str, Array]:
    """`imatrix.dat`: a count, and for each weight its name, its calls and its sums."""
    found, at = {}, 4
    try:
        for _ in range(struct.unpack_from("<I", data)[0]):
            (length,) = struct.unpack_from("<I", data, at)
            name = data[at + 4 : at + 4 + length].decode()
            calls, count = struct.unpack_from("<II", data, at + 4 + length)
            at += 12 + length
            found[name] = as_reals(np.frombuffer(data, "<f4", count, at)) / max(calls, 1)
            at += 4 * count
    except (struct.error, ValueError):
        return {}
    return found
