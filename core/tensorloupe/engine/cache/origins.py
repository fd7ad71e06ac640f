"""Where an array's values come from, said so that it is the same only if the values are."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

import tensorloupe
from tensorloupe.engine.cache import database
from tensorloupe.engine.cache.records import digest
from tensorloupe.storage.base import SourceFile
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.release import release
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.snapshot import Snapshot

# A second write within one tick of the file system's clock leaves the time stamps as they were.
# So a file is known by them only if it was older than a tick when it was opened.
TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000
"""For stamps in whole seconds, as on Lustre."""

_days: list[str] = []


@dataclass(frozen=True, eq=False)
class Files:
    """The files of a snapshot, as this version of the program reads them."""

    digest: bytes
    files: tuple[SourceFile, ...]

    def is_untouched(self) -> bool:
        """A remote file is not asked again: every read of it names its version."""
        return all(f.is_untouched() for f in self.files if isinstance(f, FileStorage))


class Origin(NamedTuple):
    sources: tuple[Files, ...]
    recipe: str
    """Which of their tensors, and what was done to them."""
    name: str = ""
    """Of the first of them. It is kept apart, so that many origins share one recipe."""

    @property
    def key(self) -> str:
        return f"{self.recipe}{self.name!r}"


class Origins:
    """Of a snapshot's tensors. None for one whose results must not be cached."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._sources = _sources_of(snapshot)
        self._places = {file.name: f"{at}:" for at, file in enumerate(snapshot.files)}

    def __bool__(self) -> bool:
        return bool(self._sources)

    def of(self, name: str) -> Origin | None:
        if not self._sources:
            return None
        entry = self._snapshot.entries[name]
        if (kind := type(entry.array)) is InMemory or Unreadable in kind.__mro__:
            return None
        # A shard index decides which of two files' tensors gets a name.
        place = self._places.get(entry.file) or f"{entry.file}:"
        stored = self._snapshot.stored_names
        if not entry.decoded_from:
            return Origin(self._sources, place, stored.get(name, name))
        codes, *others = (stored.get(each, each) for each in entry.decoded_from)
        recipe = f"{place}[{','.join(_beside(codes, each) for each in others)}]"
        return Origin(self._sources, _shared(recipe), codes)

    def of_all(self, names: Iterable[str]) -> Origin | None:
        """Of those tensors together, under these names and in this order."""
        if not self._sources:
            return None
        keys = [(name, origin and origin.key) for name in names for origin in [self.of(name)]]
        return Origin(self._sources, digest(keys).hex())


def derived(how: object, *origins: Origin | None) -> Origin | None:
    """Of what is made of these. The `repr` of `how` must tell all else that it depends on."""
    sources: tuple[Files, ...] = ()
    keys = []
    name = origins[0].name if origins and origins[0] else ""
    for origin in origins:
        if origin is None:
            return None
        places = ""  # By number, so that A against B is not taken for B against A.
        for source in origin.sources:
            if source not in sources:
                sources += (source,)
            places += f"{sources.index(source)}/"
        keys.append(places + origin.recipe + _beside(name, origin.name))
    return Origin(sources, _shared(f"{how!r}({','.join(keys)})"), name) if sources else None


def _beside(first: str, name: str) -> str:
    """`name` as seen from `first`, so that the weights of all layers share their recipes."""
    if name == first:
        return "="
    module = first[: first.rfind(".") + 1]
    return f"+{name[len(module) :]!r}" if name.startswith(module) else f"/{name!r}"


@lru_cache(maxsize=64)
def _shared(recipe: str) -> str:
    """Equal ones become one object. Python 3.12 would never free one that is interned."""
    return recipe


@contextmanager
def of_today() -> Iterator[None]:
    """Meanwhile, on all threads, only today's results count: decay on a disk leaves no stamp."""
    _days.append(date.today().isoformat())
    try:
        yield
    finally:
        _days.pop()


def _sources_of(snapshot: Snapshot) -> tuple[Files, ...]:
    files = snapshot.files
    # Asked of every file, cache or none: it is also how an open snapshot learns of a write.
    shown = [file.shows_writes for file in files if isinstance(file, FileStorage)]
    if not (files and database.is_on() and all(shown) and all(map(is_settled, files))):
        return ()
    day = _days[-1] if _days and not snapshot.remote else None
    # A file's name can choose its reader. The metadata holds what configs say about decoding.
    named = [(file.identity, os.path.basename(file.name)) for file in files]  # noqa: PTH119
    return (Files(digest(_PROGRAM, day, snapshot.format, named, dict(snapshot.metadata)), files),)


def is_settled(file: SourceFile) -> bool:
    if isinstance(file, FileStorage):
        tick = TICK_NS if file.changed_ns % 1_000_000_000 else _COARSE_TICK_NS + TICK_NS
        if file.opened_ns - file.changed_ns <= tick:
            return False
    return file.identity is not None


def _modules(folder: str) -> Iterator[tuple[str, int, int]]:
    for item in sorted(os.scandir(folder), key=lambda item: item.name):
        if item.name.endswith(".py"):
            yield item.name, item.stat().st_size, item.stat().st_mtime_ns
        elif item.name != "__pycache__" and item.is_dir():
            yield from _modules(item.path)


def _code() -> object:
    """Time stamps are quicker to read than the source, but a bundle's are whatever its packer
    made them."""
    if getattr(sys, "frozen", False):
        return release()
    return list(_modules(str(Path(tensorloupe.__file__).parent)))


# Taken on import: what lies on disk later may no longer be the code that runs.
_PROGRAM = digest(tensorloupe.__version__, np.__version__, ml_dtypes.__version__, _code())
