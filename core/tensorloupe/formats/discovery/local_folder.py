"""A folder on this machine."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.discovery.symlinks import Bounds
from tensorloupe.storage.base import Storage
from tensorloupe.storage.files import FileStorage, unreadable


class LocalFolder(Folder):
    def __init__(self, path: Path, outer: "LocalFolder | None" = None) -> None:
        self.path = path
        self.name = str(path)
        self.opened: dict[Path, FileStorage] = outer.opened if outer else {}
        self._bounds: Bounds = outer._bounds if outer else Bounds(path)

    def files(self) -> list[str]:
        return self._listing(folders=False)

    def folders(self) -> list[str]:
        return self._listing(folders=True)

    def below(self, relative: str) -> "LocalFolder":
        return LocalFolder(self._inside(relative), self)

    def has(self, relative: str) -> bool:
        return os.path.lexists(self._inside(relative))

    def has_file(self, relative: str) -> bool:
        """Neither a folder nor a dangling link."""
        return os.path.isfile(self._inside(relative))  # noqa: PTH113  Path's may raise.

    def open(self, relative: str) -> Storage:
        return self.open_path(self._admitted(relative))

    def open_part(self, relative: str, owner: Storage) -> Storage:
        self._bounds.admit_part(path := self._inside(relative), Path(owner.name))
        return self.open_path(path)

    def open_companion(self, name: str) -> FileStorage | None:
        """For the caller to close."""
        return FileStorage(self._admitted(file)) if self.has(file := self.find(name)) else None

    def check_without_tensors(self, storage: Storage) -> None:
        if (path := Path(storage.name)) in self._bounds.borrowed:
            raise self._bounds.refusal(path)

    def open_path(self, path: Path) -> Storage:
        """A file that the user chose, whose name needs no check."""
        if path not in self.opened:
            self.opened[path] = FileStorage(path)
        return self.opened[path]

    @contextmanager
    def peek(self, relative: str) -> Iterator[Storage]:
        with closing(FileStorage(self._admitted(relative))) as storage:
            yield storage

    def close(self) -> None:
        for storage in self.opened.values():
            storage.close()

    def _admitted(self, relative: str) -> Path:
        if (path := self._inside(relative)) not in self.opened:
            self._bounds.admit(path, self.opened)
        return path

    def _inside(self, relative: str) -> Path:
        return self.path.joinpath(*self._parts(relative))

    def _listing(self, *, folders: bool) -> list[str]:
        try:
            with os.scandir(self.path) as items:
                return sorted(item.name for item in items if _is_folder(item) == folders)
        except OSError as error:
            raise unreadable(self.path, error) from None


def _is_folder(item: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # A link may lead where one may not look, or in a circle.
        return item.is_dir()
    return False
