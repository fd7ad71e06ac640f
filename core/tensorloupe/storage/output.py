"""Writing a file whole or not at all, and only in the place of what may be replaced."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from tensorloupe.storage.base import SourceFile
from tensorloupe.storage.drafts import clear_abandoned, draft_for
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import Error, cause_of

_HEAD_BYTES = 64 * 1024


class Reading(Protocol):
    """Whatever reads from files, as a snapshot does."""

    @property
    def files(self) -> tuple[SourceFile, ...]: ...


class Replaceable(NamedTuple):
    """The files that an output may take the place of."""

    holds: Callable[[Path], bool]
    refusal: str
    """Follows the path of any other file, to make a sentence."""


def _of_kind(name: str, start: bytes) -> Replaceable:
    """An empty file, as `mktemp` makes it, has nothing to lose."""

    def holds(path: Path) -> bool:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        return not head or re.match(start, head, re.DOTALL) is not None

    return Replaceable(holds, f"exists and is not {name}, so it is not replaced")


ANY_FILE = Replaceable(lambda _: True, "")
NO_FILE = Replaceable(lambda _: False, "exists already")
REPORT = _of_kind("a report of tensorloupe's", rb"<!doctype html>.*>tensorloupe (diff|survey)<")
TRACE = _of_kind("a trace", rb'.{8}\{"__metadata__":\{"tensorloupe\.trace\.')
PNG = _of_kind("a PNG picture", rb"\x89PNG\r\n")
SVG = _of_kind("an SVG picture", rb"(<\?xml[^>]*>\s*)?<svg\s")
PDF = _of_kind(
    "a PDF of tensorloupe's", rb"%PDF-.*\x00t\x00e\x00n\x00s\x00o\x00r\x00l|%PDF-.*tensorloupe"
)
_PICTURES = {".png": PNG, ".svg": SVG, ".pdf": PDF}


def pictures_like(path: Path) -> Replaceable:
    """By its suffix. Raises `Error` for one that would promise another format."""
    if path.suffix.lower() in (
        ".jpg",
        ".jpeg",
        ".eps",
        ".ps",
        ".tif",
        ".tiff",
        ".webp",
        ".gif",
        ".bmp",
    ):
        raise Error(f"{path} cannot be written: a picture is saved as .png, .svg or .pdf.")
    return _PICTURES.get(path.suffix.lower(), PNG)


@contextmanager
def written_whole(
    path: Path, sources: Iterable[Reading] = (), over: Replaceable = ANY_FILE
) -> Iterator[Path]:
    """A temporary path to write to, which becomes `path` if the block ends without an error.

    Whatever `over` allows, it replaces neither one of the sources' files nor a read-only one.
    """
    read = _files_of(sources)
    draft = _begin(path, read, over)
    try:
        clear_abandoned(path, read)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        _check_place(path, over)  # A file may have come there meanwhile.
        with suppress(OSError):
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise _unwritable(path, cause_of(error)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def check_writable(
    path: Path, sources: Iterable[Reading] = (), over: Replaceable = ANY_FILE
) -> None:
    """Raises the `Error` that `written_whole` would begin with, and leaves nothing behind."""
    _begin(path, _files_of(sources), over).unlink()


def _files_of(sources: Iterable[Reading]) -> list[Path]:
    return [file.path for each in sources for file in each.files if isinstance(file, FileStorage)]


def _begin(path: Path, read: list[Path], over: Replaceable) -> Path:
    for file in read:
        with suppress(OSError):
            if path.samefile(file):
                raise Error(f"{path} is one of the files being read, and is never written over.")
    try:
        mode = _check_place(path, over)
        (draft := draft_for(path)).touch(mode | 0o600, exist_ok=False)
    except OSError as error:
        raise _unwritable(path, cause_of(error)) from None
    return draft


def _check_place(path: Path, over: Replaceable) -> int:
    """Gives the permissions that the new file is to have at most."""
    if not os.path.lexists(path):
        return 0o666
    # Renaming would replace a pipe, a device, or a link to a disk that is not mounted.
    if not path.is_file():
        raise _unwritable(path, "it is not an ordinary file")
    mode = stat.S_IMODE(path.stat().st_mode)
    if not (mode & 0o222 and os.access(path, os.W_OK)):  # Renaming takes no heed of either.
        raise _unwritable(path, "it is read-only")
    if not over.holds(path):
        raise Error(f"{path} {over.refusal}.")
    return mode


def _unwritable(path: Path, cause: str) -> Error:
    return Error(f"{path} cannot be written: {cause}.")
