"""The format of a recording.

docs/reference/recordings.md promises it: any change needs a new `VERSION`.
"""

import os
import zlib
from pathlib import Path
from urllib.parse import quote

import numpy as np

from tensorloupe.formats.common.diagnosis import RECORDING_ID, recording_version
from tensorloupe.live.inspector.journal import BATCH_ROWS
from tensorloupe.live.rows.series import ROW
from tensorloupe.tensor.dtypes import Array

VERSION = 2
SUFFIX = ".loupe"
TABLES = {
    "sessions": "started REAL",
    "series": "name TEXT, role TEXT",
    "stretches": "session INTEGER, points BLOB",
    "alerts": "session INTEGER, stretch INTEGER, kind TEXT, severity TEXT, tensors TEXT, "
    "message TEXT, step INTEGER, position TEXT, facts TEXT",
}
"""Rows are only ever appended, and there is no index, so a write touches little that is old."""
_CREATION = (
    f"PRAGMA application_id = {int.from_bytes(RECORDING_ID)}",
    f"PRAGMA user_version = {VERSION}",
    *(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, {rest})" for name, rest in TABLES.items()),
)
UPGRADES = {
    0: _CREATION,
    1: ("ALTER TABLE alerts ADD COLUMN facts TEXT", f"PRAGMA user_version = {VERSION}"),
    VERSION: (),
}
"""What a job does to a file of each format before it adds to it. No row changes, so whoever
follows the file keeps their place."""


def uri(path: Path, query: str) -> str:
    """For SQLite, which refuses the host that `Path.as_uri` gives a network share on Windows."""
    return f"file:{quote(os.fsencode(path), safe='')}?{query}"


def version_of(path: Path) -> int | None:
    """None for anything that is not a recording."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises for a name that is too long)
        return None
    with path.open("rb") as file:
        return recording_version(file.read(100))


def packed(rows: Array) -> bytes:
    """Like bytes of all rows go side by side, which makes them several times smaller."""
    return zlib.compress(rows.view(np.uint8).reshape(-1, ROW.itemsize).T.tobytes(), 1)


def unpacked(data: bytes) -> Array:
    """Raises `ValueError` or `zlib.error` unless the data is whole."""
    stream = zlib.decompressobj()
    planes = np.frombuffer(stream.decompress(data, BATCH_ROWS * ROW.itemsize + 1), np.uint8)
    if not stream.eof:
        raise ValueError("The points are cut off.")
    return np.frombuffer(planes.reshape(ROW.itemsize, -1).T.tobytes(), ROW)
