"""A tar archive as a folder, whose files are ranges of it."""

import posixpath
import tarfile
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.formats.common.folder import Folder
from tensorloupe.storage.base import PartStorage, Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import printable

MEMBERS = 1_000_000
_RECORD_BYTES = 64 * 1024
"""A long name, or a member's extended attributes."""
_LINKS = 8


@dataclass(slots=True)
class _Listing:
    files: dict[str, tarfile.TarInfo] = field(default_factory=dict)
    folders: "dict[str, _Listing]" = field(default_factory=dict)


class TarFolder(Folder):
    def __init__(self, storage: Storage, root: _Listing, path: tuple[str, ...] = ()) -> None:
        self._storage = storage
        self._root = root
        self._path = path
        self._opened: dict[int, Storage] = {}
        self.name = self._label(path)

    def files(self) -> list[str]:
        return sorted(self._listing(self._path).files)

    def folders(self) -> list[str]:
        return sorted(self._listing(self._path).folders)

    def below(self, relative: str) -> "TarFolder":
        return TarFolder(self._storage, self._root, self._inside(relative))

    def has(self, relative: str) -> bool:
        path = self._inside(relative)
        parent = self._listing(path[:-1])
        return not path or path[-1] in parent.files or path[-1] in parent.folders

    def open(self, relative: str) -> Storage:
        path = self._inside(relative)
        label, member = self._label(path), self._member(path)
        if not member.isreg() or member.issparse():
            raise Error(f"{label} is a sparse or special file; unpack the archive first.")
        start = min(member.offset_data, self._storage.size)
        part = PartStorage(
            label, self._storage, start, min(member.size, self._storage.size - start)
        )
        return self._opened.setdefault(start, part)

    def peek(self, relative: str) -> AbstractContextManager[Storage]:
        return nullcontext(self.open(relative))

    def _member(self, path: tuple[str, ...]) -> tarfile.TarInfo:
        """Links are followed within the archive, and never to the disk."""
        target = path
        for _ in range(_LINKS):
            member = self._listing(target[:-1]).files.get(target[-1]) if target else None
            if member is None:
                break
            if not member.issym() and not member.islnk():
                return member
            base = target[:-1] if member.issym() else ()
            target = _parts(posixpath.join("", *base, member.linkname))
        raise Error(f"{self._label(path)} does not exist.")

    def _listing(self, path: tuple[str, ...]) -> _Listing:
        listing = self._root
        for name in path:
            listing = listing.folders.get(name) or _Listing()
        return listing

    def _inside(self, relative: str) -> tuple[str, ...]:
        return (*self._path, *self._parts(relative))

    def _label(self, path: tuple[str, ...]) -> str:
        return "/".join([self._storage.name, *map(printable, path)])


def is_tar(storage: Storage) -> bool:
    return storage.size >= 262 and storage.read(257, 5) == b"ustar"


def open_tar(storage: Storage) -> tuple[TarFolder, str]:
    """The members up to the end or the first damage, and a sentence about that damage."""
    root, end = _Listing(), 0
    file = limits.LimitedFile(storage, _RECORD_BYTES, "bytes in the header of one member")
    try:
        with tarfile.TarFile(fileobj=file) as archive:  # type: ignore[arg-type]
            for count, member in enumerate(archive, 1):
                limits.check(storage.name, count, MEMBERS, "members")
                if member.size < 0 or archive.offset <= end:
                    break
                end = archive.offset
                _enter(storage.name, root, member)
                if end > storage.size:
                    break
    except (tarfile.TarError, ValueError, IndexError, OverflowError, OSError, RecursionError):
        pass  # What lies at `end` tells the cause, also where tarfile stops without a word.
    return TarFolder(storage, root), _damage(storage, end)


def _damage(storage: Storage, end: int) -> str:
    rest = (
        storage.read(end, min(storage.size - end, tarfile.BLOCKSIZE)) if end < storage.size else b""
    )
    if rest and not any(rest):
        return ""
    if len(rest) == tarfile.BLOCKSIZE:
        return f"{storage.name} is cut off or damaged: no member after byte {end:,} can be listed."
    if end == storage.size:  # Streaming writers may leave out the zeros that end an archive.
        return ""
    return f"{cut_off(storage, end + 2 * tarfile.BLOCKSIZE, exactly=False)}."


def _parts(name: str) -> tuple[str, ...]:
    return tuple(part for part in posixpath.normpath(name).split("/") if part not in ("", "."))


def _enter(source: str, listing: _Listing, member: tarfile.TarInfo) -> None:
    path = _parts(member.name)
    # macOS' tar adds a "._" file of attributes for each file.
    if member.isdir() or not path or ".." in path or path[-1].startswith("._"):
        return
    limits.check(source, len(path), limits.NESTING, "levels of folders")
    for name in path[:-1]:
        listing = listing.folders.setdefault(name, _Listing())
    listing.files[path[-1]] = member
