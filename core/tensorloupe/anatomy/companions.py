"""The small files beside a model's weights, read when they are wanted. A missing one is empty."""

from contextlib import closing
from pathlib import PureWindowsPath
from typing import Any

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.documents import parse_json, read_json
from tensorloupe.formats.discovery.candidates import has_usual_name
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot

MOST_BYTES = 256 * 1024 * 1024


def is_at_home(snapshot: Snapshot) -> bool:
    """Whether the files beside it are its own. Beside a loose file, they may be any model's."""
    if snapshot.beside is None:
        return False
    # An exported file has copies of those settings that are text.
    read = (key for key, value in snapshot.metadata.items() if not isinstance(value, str))
    if any(key.startswith(("config.", "adapter.")) for key in read):
        return True
    files = {entry.file for entry in snapshot.entries.values()}
    return any(has_usual_name(PureWindowsPath(file).name) for file in files)


def json_beside(snapshot: Snapshot, name: str) -> dict[str, Any]:
    if (file := snapshot.beside and snapshot.beside(name)) is None:
        return {}
    with closing(file):
        return read_json(file)


def list_beside(snapshot: Snapshot, name: str) -> list[dict[str, Any]]:
    """The objects in a file that is a JSON list."""
    if (file := snapshot.beside and snapshot.beside(name)) is None:
        return []
    with closing(file):
        limits.check(file.name, file.size, MOST_BYTES, "bytes")
        listed = parse_json(file)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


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
