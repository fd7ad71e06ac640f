"""The folder of a checkpoint: the one way by which a reader reaches other files."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path, PureWindowsPath

from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.files import FileStorage, unreadable
from tensorloupe.tensor.storage import Storage


class Folder(ABC):
    """Files by relative path. A path that leads out of the folder is an `Error`."""

    name: str
    is_remote = False

    @abstractmethod
    def files(self) -> list[str]:
        """The names of the files directly in it, sorted, dangling links included."""

    @abstractmethod
    def folders(self) -> list[str]: ...

    @abstractmethod
    def below(self, relative: str) -> "Folder":
        """A folder inside it. What is opened there belongs to the same snapshot."""

    @abstractmethod
    def has(self, relative: str) -> bool: ...

    @abstractmethod
    def open(self, relative: str) -> Storage:
        """A file that becomes part of the snapshot, and is closed with it."""

    @abstractmethod
    def peek(self, relative: str) -> AbstractContextManager[Storage]:
        """A file that is only looked at."""

    def expect(self, relatives: Iterable[str]) -> None:  # noqa: B027
        """These files are about to be opened. A remote folder asks for them all at once."""


def check_inside(folder: str, relative: str) -> None:
    # By spelling alone: a Hub cache's files are links into ../../blobs. Windows' rules for
    # paths take in those of POSIX.
    spelled = PureWindowsPath(relative)
    if spelled.anchor or ".." in spelled.parts:
        raise Error(f"{folder} names the file {relative!r}, which lies outside that folder.")
    if "\0" in relative or any("\ud800" <= char < "\udc80" for char in relative):
        raise Error(f"{folder} names the file {relative!r}, which is not a valid path.")


class LocalFolder(Folder):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        self.opened: dict[Path, FileStorage] = {}

    def files(self) -> list[str]:
        return self._listing(folders=False)

    def folders(self) -> list[str]:
        return self._listing(folders=True)

    def below(self, relative: str) -> "LocalFolder":
        inner = LocalFolder(self._inside(relative))
        inner.opened = self.opened
        return inner

    def has(self, relative: str) -> bool:
        return os.path.lexists(self._inside(relative))

    def open(self, relative: str) -> Storage:
        return self.open_path(self._inside(relative))

    def open_path(self, path: Path) -> Storage:
        """A file that the user chose, whose name needs no check."""
        if path not in self.opened:
            self.opened[path] = FileStorage(path)
        return self.opened[path]

    @contextmanager
    def peek(self, relative: str) -> Iterator[Storage]:
        with closing(FileStorage(self._inside(relative))) as storage:
            yield storage

    def close(self) -> None:
        for storage in self.opened.values():
            storage.close()

    def _inside(self, relative: str) -> Path:
        check_inside(self.name, relative)
        return self.path / relative

    def _listing(self, *, folders: bool) -> list[str]:
        try:
            return sorted(path.name for path in self.path.iterdir() if path.is_dir() == folders)
        except OSError as error:
            raise unreadable(self.path, error) from None
