"""Which symbolic links in a model's folder are followed.

A folder may come from a stranger, and a link in it could bring any of the user's files into an
export or a report. Yet the Hub's cache, git-annex and `ln -s` all make models of links. So a link
may leave the folder only for what is evidently a part of a checkpoint.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from tensorloupe.formats.discovery.candidates import has_usual_name
from tensorloupe.formats.discovery.pipelines import PIPELINE_INDEX
from tensorloupe.formats.readers import FOLDER_READERS, reader_for
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import printable

_MOST_HOPS = 40
_STORED = re.compile(r"/annex/objects/|[0-9a-f]{30}[^/]*$")
"""git-annex's objects, and files named by their hash, which no stranger can guess."""


class Bounds:
    """Of the folder that the user chose, and of all that is opened below it."""

    def __init__(self, root: Path) -> None:
        self._real_folders: dict[Path, Path] = {}
        self._root = self._real(root)
        self.borrowed: set[Path] = set()
        """The links that were followed only because their files begin as checkpoints do."""

    def admit(self, path: Path, opened: Iterable[Path]) -> None:
        """For weights, or a companion such as `config.json`. Raises `Error`."""
        strays = [hop for hop in self._outside(path) if not _is_of_a_model(hop, path)]
        if strays and _is_checkpoint(path):
            self.borrowed.add(path)
        elif not all(self._follows(hop, path, opened) for hop in strays):
            raise self.refusal(path)

    def admit_part(self, path: Path, owner: Path) -> None:
        """For a file that `owner` takes values from. It could make a tensor of anything."""
        if not all(self._follows(hop, path, [owner]) for hop in self._outside(path)):
            raise self.refusal(path)

    def refusal(self, path: Path) -> Error:
        return Error(
            f"{path} leads by a link to {printable(os.path.realpath(path))}, outside the model's "
            "folder, and is not read. If it belongs to the model, copy it there."
        )

    def _real(self, folder: Path) -> Path:
        if folder not in self._real_folders:
            self._real_folders[folder] = Path(os.path.realpath(folder))
        return self._real_folders[folder]

    def _outside(self, path: Path) -> list[Path]:
        """The doubtful places on its way. A dangling link has none, and its own sentence."""
        hops, root = list(self._hops(path)), self._root
        if hops[-1].is_relative_to(root) or not os.path.exists(path):  # noqa: PTH110
            return []
        return [hop for hop in hops if not (hop.is_relative_to(root) or _is_stored(hop))]

    def _hops(self, path: Path) -> Iterator[Path]:
        """Where it lies, where that leads, and so on, each under its folder's real path."""
        with suppress(OSError):  # At the first that is no link.
            for _ in range(_MOST_HOPS):
                yield (path := self._real(path.parent) / path.name)
                path = path.parent / path.readlink()

    def _follows(self, hop: Path, path: Path, owners: Iterable[Path]) -> bool:
        """Whether it lies by the file that an owner links to, just as `path` lies by the owner."""
        return any(
            hop == home.parent / path.relative_to(owner.parent)
            for owner in owners
            if path.is_relative_to(owner.parent)
            for home in self._hops(owner)
        )


def _is_stored(hop: Path) -> bool:
    is_blob = hop.parent.name == "blobs" and os.path.lexists(hop.parent.with_name("snapshots"))
    return is_blob or _STORED.search(hop.as_posix()) is not None


def _is_checkpoint(path: Path) -> bool:
    with closing(FileStorage(path)) as storage:
        return reader_for(storage) is not None


def _is_of_a_model(hop: Path, path: Path) -> bool:
    """Whether another model's folder holds it under the same name, as a base does its tokenizer."""
    markers = {PIPELINE_INDEX, *(marker for reader in FOLDER_READERS for marker in reader.markers)}
    # The file, or its folder, as with a pipeline's scheduler.
    for theirs, ours in ((hop, path), (hop.parent, path.parent)):
        if theirs.name != ours.name:
            break
        with suppress(OSError):
            if any(f.name in markers or has_usual_name(f.name) for f in theirs.parent.iterdir()):
                return True
    return False
