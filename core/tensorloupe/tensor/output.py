"""Writing a file whole or not at all."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorloupe.tensor.errors import Error, cause_of
from tensorloupe.tensor.files import FileStorage
from tensorloupe.tensor.snapshot import Snapshot


@contextmanager
def written_whole(path: Path, sources: Iterable[Snapshot] = ()) -> Iterator[Path]:
    """A temporary path to write to, which becomes `path` if the block ends without an error.

    Refuses to replace one of the sources' files.
    """
    for file in (file for source in sources for file in source.files):
        with suppress(OSError):
            if isinstance(file, FileStorage) and path.samefile(file.path):
                raise Error(f"{path} is one of the files being read, and is never written over.")
    temporary = _begin(path)
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(OSError):
            shutil.copymode(path, temporary)
        temporary.replace(path)
    except OSError as error:
        raise _unwritable(path, cause_of(error)) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def check_writable(path: Path) -> None:
    """Raises the `Error` that `written_whole` would begin with, and leaves nothing behind."""
    _begin(path).unlink()


def _begin(path: Path) -> Path:
    with suppress(OSError):
        if not stat.S_ISREG(path.stat().st_mode):  # Renaming would replace a pipe or a device.
            raise _unwritable(path, "it is not an ordinary file")
    temporary = path.parent / f".{path.name[:32]}.{secrets.token_hex(4)}.part"
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise _unwritable(path, cause_of(error)) from None
    return temporary


def _unwritable(path: Path, cause: str) -> Error:
    return Error(f"{path} cannot be written: {cause}.")
