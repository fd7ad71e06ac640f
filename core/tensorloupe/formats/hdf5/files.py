"""The HDF5 files of one checkpoint, which reach one another only through its folder.

HDF5 itself would open any path that a file names, so it is never left to follow one.
"""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import h5py

from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.hdf5.handle import Handle
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error

_SOFT_LINKS = 16
"""In one path, as in HDF5."""


class File(NamedTuple):
    handle: Handle
    directory: PurePosixPath
    """Within the checkpoint's folder. The paths in the file start there."""


class Files:
    def __init__(
        self, storage: Storage, folder: Folder | None, step: Callable[[str | None], None]
    ) -> None:
        self._folder = folder
        self.step = step
        """Renews the time allowed."""
        self.first = File(Handle(storage), PurePosixPath())
        self.opened = {storage: self.first}

    def storage(self, origin: File, name: str) -> Storage:
        relative = self._folder.find(str(origin.directory / name)) if self._folder else ""
        if self._folder is None or not self._folder.has(relative):
            raise Error(f"{origin.handle.storage.name} needs the file {name!r}, which is missing.")
        return self._folder.open_part(relative, self.first.handle.storage)

    def find(self, origin: File, name: str, path: str) -> tuple[File, Any]:
        """The object at `path` in the file that `origin` calls `name`."""
        self.step(None)
        file = origin
        if name != ".":
            storage = self.storage(origin, name)
            if storage not in self.opened:
                self.opened[storage] = File(Handle(storage), (origin.directory / name).parent)
            file = self.opened[storage]
        with file.handle.reporting(path):
            item = reached(file.handle.file["/"], path.encode(errors="surrogateescape"))
        if item is None:
            raise Error(f"{file.handle.storage.name} does not itself hold {path!r}.")
        return file, item

    def close(self) -> None:
        for file in self.opened.values():
            file.handle.close()


def reached(group: Any, path: bytes) -> Any:
    """The object that hard and soft links lead to, or `None` if they end or leave the file."""
    steps, jumps = path.split(b"/")[::-1], 0
    item = group.file["/"] if path.startswith(b"/") else group
    while steps:
        if (step := steps.pop()) in (b"", b"."):
            continue
        if not isinstance(item, h5py.Group) or not item.id.links.exists(step):
            return None
        kind = item.id.links.get_info(step).type
        if kind == h5py.h5l.TYPE_HARD:
            item = item[step]
        elif kind == h5py.h5l.TYPE_SOFT and (jumps := jumps + 1) <= _SOFT_LINKS:
            target = item.id.links.get_val(step)
            steps += target.split(b"/")[::-1]
            item = group.file["/"] if target.startswith(b"/") else item
        else:
            return None
    return item
