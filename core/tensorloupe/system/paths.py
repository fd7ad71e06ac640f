"""Local paths as users give them."""

import os
from pathlib import Path

from tensorloupe.system.errors import Error


def path_of(given: object) -> Path:
    """With `~` for the home folder. Raises `Error` for what cannot be a path."""
    return Path(_expanded(given))


def split_source(source: str) -> tuple[Path, str]:
    """The path and the prefix. A `::` that is part of an existing path's name stays in it."""
    if not source:
        raise Error("The path of the source is empty.")
    if source.startswith("file://"):
        from urllib.request import url2pathname

        source = url2pathname(source.removeprefix("file://").removeprefix("localhost"))
    path, prefix = _expanded(source), ""
    while "::" in path and not os.path.lexists(path):
        path, _, tail = path.rpartition("::")
        prefix = f"{tail}::{prefix}" if prefix else tail
    return Path(path), prefix


def _expanded(given: object) -> str:
    if not isinstance(given, str | os.PathLike) or "\0" in (path := os.fsdecode(given)):
        raise Error(f"{given!r} is not a path.")
    return os.path.expanduser(path)  # noqa: PTH111 (Path's raises for "~name")
