"""The small files beside a model's weights, read when they are wanted. A missing one is empty."""

from contextlib import closing
from typing import Any

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.documents import read_json
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot

MOST_BYTES = 256 * 1024 * 1024


def json_beside(snapshot: Snapshot, name: str) -> dict[str, Any]:
    if (file := snapshot.beside and snapshot.beside(name)) is None:
        return {}
    with closing(file):
        return read_json(file)


def bytes_beside(snapshot: Snapshot, name: str) -> bytes:
    if (file := snapshot.beside and snapshot.beside(name)) is None:
        return b""
    with closing(file):
        limits.check(file.name, file.size, MOST_BYTES, "bytes")
        return bytes(file.read(0, file.size))


def lines_beside(snapshot: Snapshot, name: str) -> list[str]:
    try:
        return [line.decode("utf-8-sig") for line in bytes_beside(snapshot, name).splitlines()]
    except UnicodeDecodeError:
        raise Error(f"The {name} of {snapshot.name} is not UTF-8.") from None
