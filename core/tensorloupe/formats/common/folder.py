"""The folder of a checkpoint: the one way by which a reader reaches other files."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import PurePath, PureWindowsPath

from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error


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
