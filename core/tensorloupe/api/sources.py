"""From whatever a user names as a source to a snapshot."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

from tensorloupe.anatomy.quantization.schemes import with_packed_marked
from tensorloupe.formats.local import open_path
from tensorloupe.live.wire.names import is_live
from tensorloupe.storage.urls import is_url, split_url
from tensorloupe.system.errors import Error
from tensorloupe.system.paths import split_source
from tensorloupe.tensor.snapshot import Snapshot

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

        return with_packed_marked(snapshot_of(source))
    if is_url(source):
        from tensorloupe.formats.remote import open_url

        url, prefix = split_url(source)
        snapshot = open_url(url)
    else:
        path, prefix = split_source(os.fsdecode(source))
        snapshot = open_path(path)
    snapshot = with_packed_marked(snapshot)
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
