"""`open`, and the snapshot that it returns."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

from tensorloupe.api.block import Block
from tensorloupe.api.moments import kept
from tensorloupe.api.sources import SnapshotHolder, SourceLike, open_source
from tensorloupe.api.tensor import Tensor
from tensorloupe.formats.metatensor.blocks import blocks_in
from tensorloupe.tensor import text


def open(source: SourceLike, *, decoded: bool = False) -> "Snapshot":
    """Open a file, a folder, a shard index, `PATH::PREFIX`, or a mapping of tensors.

    With `decoded`, a quantized weight is one float tensor, under its name in the float model.
    Only headers are read. Raises `tensorloupe.Error` if there is nothing to show.
    """
    snapshot = Snapshot(source)
    if decoded:
        from tensorloupe.anatomy.decoding import weights_only

        snapshot._snapshot = weights_only(snapshot._snapshot)
    return snapshot


class Snapshot(SnapshotHolder, Mapping[str, Tensor]):
    """Lazy tensors by name, in stored order. Made by `tensorloupe.open`."""

    def __init__(self, source: SourceLike) -> None:
        self._snapshot = open_source(source)

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The plain values stored with the tensors. Nested keys are joined with dots."""
        return MappingProxyType(self._snapshot.metadata)

    @property
    def damage(self) -> tuple[str, ...]:
        """A sentence for each missing or broken part. Reading a tensor there raises an error."""
        return self._snapshot.damage

    @cached_property
    def blocks(self) -> Mapping[str, Block]:
        """The labelled blocks, such as a metatensor file's. A map's are named by their keys."""
        found = blocks_in(self._snapshot.entries).items()
        return MappingProxyType({name: Block._of(b, (self._snapshot,)) for name, b in found})

    def keep_step(self) -> "Snapshot":
        """Of a live process, a copy in memory of its present step. Others stay as they are."""
        copy = Snapshot(self)
        copy._snapshot = kept(self._snapshot)
        return copy

    def close(self) -> None:
        """Close its files. Its tensors can no longer be read."""
        self._snapshot.close()

    def __getitem__(self, name: str) -> Tensor:
        return Tensor._of(self._snapshot.entry(name).array)

    def __contains__(self, name: object) -> bool:
        return name in self._snapshot.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._snapshot.entries)

    def __len__(self) -> int:
        return len(self._snapshot.entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        from tensorloupe.report.html.notebook import snapshot_html

        return snapshot_html(self._snapshot)

    def __repr__(self) -> str:
        return f"<Snapshot {self._snapshot.name!r}: {text.counted(len(self), 'tensor')}>"
