"""From whatever a user names as a source to a snapshot."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple, TypeAlias

from tensorloupe.anatomy.quantization.schemes import with_packed_marked
from tensorloupe.formats.local import open_ollama, open_path
from tensorloupe.storage.source import Source
from tensorloupe.tensor.arrays.views import select
from tensorloupe.tensor.slicing import parse_key
from tensorloupe.tensor.snapshot import Entry, Plain, Snapshot

SourceLike: TypeAlias = str | os.PathLike[str] | Mapping[str, object] | object
"""What the public functions take."""


class SnapshotHolder:
    """The base of the public `Snapshot`, by which this module recognises one."""

    _snapshot: Snapshot


class Excerpt(NamedTuple):
    """One tensor of a source, or a slice of it, under another name."""

    source: Source
    name: str
    key: str
    called: str

    def open(self) -> Snapshot:
        from tensorloupe.anatomy.decoding import decoded

        with ExitStack() as on_failure:
            whole = on_failure.enter_context(closing(open_source(self.source)))
            entry = decoded(whole).entries.get(self.name) or whole.entry(self.name)
            entries = {self.called: Entry(select(entry.array, parse_key(self.key)))}
            on_failure.pop_all()
        # Cached results go by the metadata too.
        told: dict[str, Plain] = {"tensor": self.name, "slice": self.key, "of": whole.name}
        return Snapshot(
            whole.name, whole.format, entries, told, files=whole.files, owns_files=whole.owns_files
        )


def source_of(given: SourceLike) -> Source:
    """As `Source.of`, but a snapshot that is open already keeps its name."""
    if isinstance(given, SnapshotHolder):
        return Source.in_memory(given, given._snapshot.name)
    return Source.of(given)


def open_source(given: SourceLike) -> Snapshot:
    """What `Source` names, or tensors in memory. The caller closes it."""
    source = source_of(given)
    snapshot = _open_whole(source)
    try:
        return snapshot.subtree(source.prefix) if source.prefix else snapshot
    except BaseException:
        snapshot.close()
        raise


def _open_whole(source: Source) -> Snapshot:
    match source.kind:
        case "path":
            return with_packed_marked(open_path(source.path))
        case "ollama":
            return with_packed_marked(open_ollama(source.address))
        case "url":
            from tensorloupe.formats.remote import open_url

            return with_packed_marked(open_url(source.address))
        case "merged":
            from tensorloupe.anatomy.merge import merged

            with ExitStack() as parts:
                base, adapter = (
                    parts.enter_context(closing(open_source(s))) for s in source.merged
                )
                snapshot = merged(source.place, base, adapter)
                parts.pop_all()
                return snapshot
        case "live":
            from tensorloupe.live.wire.sources import open_live

            return open_live(source)
        case "memory":
            if isinstance(source.tensors, Excerpt):
                return source.tensors.open()
            if isinstance(source.tensors, SnapshotHolder):
                return source.tensors._snapshot.borrowed()
            from tensorloupe.api.in_memory import snapshot_of

            return with_packed_marked(snapshot_of(source.tensors))


@contextmanager
def opened(source: SourceLike) -> Iterator[Snapshot]:
    snapshot = open_source(source)
    try:
        yield snapshot
    finally:
        snapshot.close()
