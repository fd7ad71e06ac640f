"""From whatever a user names as a source to a snapshot."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from tensorloupe.formats.opening import open_path
from tensorloupe.live.wire.naming import is_live
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe.tensor.urls import is_url, split_url

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, object] | object


class SnapshotHolder:
    """The base of the public `Snapshot`, by which this module recognises one."""

    _snapshot: Snapshot


def open_source(source: Source) -> Snapshot:
    """A path, URL or `live:NAME` with any `::PREFIX`, or tensors in memory. The caller closes."""
    if isinstance(source, SnapshotHolder):
        return source._snapshot.borrowed()
    if is_live(source):
        from tensorloupe.live.wire.sources import open_live

        return open_live(source)
    if not isinstance(source, str | os.PathLike):
        from tensorloupe.api.in_memory import snapshot_of

        return snapshot_of(source)
    if is_url(source):
        from tensorloupe.formats.remote.opening import open_url

        url, prefix = split_url(source)
        snapshot = open_url(url)
    else:
        path, prefix = split_source(os.fsdecode(source))
        snapshot = open_path(path)
    try:
        return snapshot.subtree(prefix) if prefix else snapshot
    except Error:
        snapshot.close()
        raise


@contextmanager
def opened(source: Source) -> Iterator[Snapshot]:
    snapshot = open_source(source)
    try:
        yield snapshot
    finally:
        snapshot.close()


def split_source(source: str) -> tuple[Path, str]:
    """The path and the prefix. A `::` that is part of an existing path's name stays in it."""
    if not source:
        raise Error("The path of the source is empty.")
    if "\0" in source:
        raise Error(f"{source!r} is not a path.")
    if source.startswith("file://"):
        from urllib.request import url2pathname

        source = url2pathname(source.removeprefix("file://").removeprefix("localhost"))
    path, prefix = os.path.expanduser(source), ""  # noqa: PTH111 (Path's raises for "~name")
    while "::" in path and not os.path.lexists(path):
        path, _, tail = path.rpartition("::")
        prefix = f"{tail}::{prefix}" if prefix else tail
    return Path(path), prefix
