"""Steps that the user keeps. They lie in a folder of the window's, which goes when it closes."""

import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path
from PySide6.QtCore import QLockFile

from tensorloupe.api.spool import keep
from tensorloupe.engine.job import Job
from tensorloupe.storage.output import written_whole
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error, cause_of
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.requests.base import Request

FOLDER = "kept-steps"

_BLOCK_BYTES = 8 << 20


class Kept(NamedTuple):
    source: Source
    step: int
    path: Path

    @property
    def title(self) -> str:
        return f"Step {self.step:,} of {self.source.process}"


class Shelf:
    """In the cache folder, since the temporary one is often memory that the training needs.

    A lock tells the folders of windows that were killed, and those are removed too.
    """

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._lock: QLockFile | None = None
        self._making = threading.Lock()

    def new_place(self) -> Path:
        """Called on the worker."""
        try:
            home = user_cache_path("tensorloupe", appauthor=False) / FOLDER
        except RuntimeError:
            raise Error("No step can be kept, since this user has no home folder.") from None
        try:
            with self._making:
                if self._folder is None:
                    home.mkdir(0o700, parents=True, exist_ok=True)
                    _clear_abandoned(home)
                    self._folder = Path(tempfile.mkdtemp(dir=home))
                    self._lock = _taken(self._folder.with_suffix(".lock"))
            return Path(tempfile.mkdtemp(dir=self._folder))
        except OSError as error:
            raise Error(f"No step can be kept in {home}: {cause_of(error)}.") from None

    def clear(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        if self._lock:
            self._lock.unlock()


def _taken(path: Path) -> QLockFile | None:
    """None while the process that holds it lives, or if that is on another host."""
    lock = QLockFile(str(path))
    lock.setStaleLockTime(0)
    return lock if lock.tryLock(0) else None


def _clear_abandoned(home: Path) -> None:
    for path in home.glob("*.lock"):
        if lock := _taken(path):
            shutil.rmtree(path.with_suffix(""), ignore_errors=True)
            lock.unlock()


@dataclass(frozen=True, eq=False)
class Keep(Request):
    """Answers with what is `Kept`."""

    activity = "keeping this step"
    source: Source
    shelf: Shelf

    def run(self, job: Job) -> Iterator[Kept]:
        spool = self.shelf.new_place() / "step.safetensors"
        step = keep(self.source, spool, job)
        name = re.sub(r"[^\w.@-]+", "-", self.source.process)[:60]
        with suppress(OSError):
            spool = spool.rename(spool.with_stem(f"{name}-step-{step}"))
        yield Kept(self.source, step, spool)


@dataclass(frozen=True, eq=False)
class SaveKept(Request):
    """Answers with the path."""

    activity = "saving"
    kept: Kept
    path: Path
    sources: tuple[Snapshot, ...]

    def run(self, job: Job) -> Iterator[Path]:
        with (
            written_whole(self.path, self.sources) as temporary,
            self.kept.path.open("rb") as source,
            temporary.open("wb") as target,
        ):
            job.total = self.kept.path.stat().st_size
            while block := source.read(_BLOCK_BYTES):
                job.check()
                job.done += target.write(block)
        yield self.path
