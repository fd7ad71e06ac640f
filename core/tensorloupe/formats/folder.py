"""The folder of a checkpoint: the one way by which a reader reaches other files."""

import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePath, PureWindowsPath

from tensorloupe.formats.symlinks import Bounds
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.files import FileStorage, unreadable
from tensorloupe.tensor.storage import Storage


class Folder(ABC):
    """Files by relative path. A path that leads out of the folder is an `Error`."""

    name: str
    is_remote = False
    lists = True
    """False beside a single remote file, where a listing may be long or forbidden."""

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

    def open_part(self, relative: str, owner: Storage) -> Storage:
        """As `open`, for a file that `owner` takes values from, whatever its own format."""
        return self.open(relative)

    def check_without_tensors(self, storage: Storage) -> None:  # noqa: B027
        """Raises `Error` if this file was let in as a checkpoint, which it turned out not to be."""

    def expect(self, relatives: Iterable[str]) -> None:  # noqa: B027
        """These files are about to be opened. A remote folder asks for them all at once."""

    def find(self, named: str) -> str:
        """The relative path of what a file calls `named`, whether or not it is there.

        Windows writes backslashes, and like macOS takes no heed of case. macOS also stores accents
        in another form than programs write them.
        """
        path = "/".join(self._parts(named.replace("\\", "/")))
        if not self.lists or self.has(path):
            return path
        return self._spellings.get(_folded(path), path)

    def name_of(self, storage: Storage) -> str:
        """The name in this folder of a file that was opened from it."""
        return PurePath(storage.name).name

    @cached_property
    def _spellings(self) -> dict[str, str]:
        with suppress(Error):
            return {_folded(file): file for file in self.files()}
        return {}

    def _parts(self, relative: str) -> list[str]:
        # By spelling alone. Where its links lead is for a local folder's `Bounds`.
        spelled = PureWindowsPath(relative)
        if spelled.root or PurePath(relative).anchor or ".." in spelled.parts:
            raise Error(f"{self.name} names the file {relative!r}, which lies outside that folder.")
        if re.search("[\0\ud800-\udc7f\udd00-\udfff]", relative):
            raise Error(f"{self.name} names the file {relative!r}, which is not a valid path.")
        return [part for part in relative.split("/") if part not in ("", ".")]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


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
