"""Answering from the cache what it holds, and measuring and storing the rest."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from tensorloupe.engine.cache import database
from tensorloupe.engine.cache.origins import Files, Origin
from tensorloupe.engine.cache.records import digest, packed, packer, unpacked
from tensorloupe.engine.job import Job
from tensorloupe.system.errors import Error

T = TypeVar("T")
R = TypeVar("R")

_BATCH_SECONDS = 1.0
_BATCH_BYTES = 2**20


@dataclass(frozen=True)
class Kind(Generic[R]):
    """One sort of result, and its way to and from plain data."""

    name: str
    pack: Callable[[R], object]
    """Gives None for a result that a failed read has spoiled."""
    unpack: Callable[[Any], R]


class _Ledger:
    """The results of one kind for some sources: those stored, and those about to be."""

    def __init__(self, sources: tuple[Files, ...], kind: str) -> None:
        self._sources, self._kind = sources, kind
        self._scope = digest(*(source.digest for source in sources))
        self.known: dict[str, bytes] = {}
        self._fresh: dict[str, bytes] = {}
        self._fresh_bytes = 0
        self._due = time.monotonic() + _BATCH_SECONDS
        self._pack = packer().pack
        self._is_sound = self._is_untouched()
        for batch in database.load(self._scope, kind) if self._is_sound else ():
            self.known |= unpacked(batch)

    def add(self, key: str, data: object) -> None:
        if self._is_sound and key not in self.known:
            self._fresh[key] = result = self._pack(data)
            self._fresh_bytes += len(result)
            if self._fresh_bytes > _BATCH_BYTES or time.monotonic() > self._due:
                self.flush()

    def spoil(self) -> None:
        """One tensor's read may be the one that fails a checksum over others' values too."""
        if self._is_sound:
            self._is_sound, self._fresh = False, {}
            database.forget(self._scope)

    def flush(self) -> None:
        fresh, self._fresh = self._fresh, {}
        if fresh and self._fresh_bytes < database.LIMIT_BYTES / 2 and self._is_untouched():
            database.store(self._scope, self._kind, len(fresh), packed(fresh))
        self._fresh_bytes, self._due = 0, time.monotonic() + _BATCH_SECONDS

    def _is_untouched(self) -> bool:
        return all(source.is_untouched() for source in self._sources)


_Ledgers: TypeAlias = dict[tuple[tuple[Files, ...], str], _Ledger]
_shared: ContextVar[_Ledgers | None] = ContextVar("ledgers", default=None)


@contextmanager
def in_one_go() -> Iterator[None]:
    """For work that recalls many times: meanwhile, the cache is read once and written seldom."""
    ledgers = _shared.get() or {}
    token = _shared.set(ledgers)
    try:
        yield
    finally:
        _shared.reset(token)
        _flush(ledgers)


def recalled(
    kind: Kind[R],
    items: Sequence[T],
    origins: Sequence[Origin | None],
    measure: Callable[[Sequence[T]], Iterator[R | Error]],
    job: Job,
    size: Callable[[T], int],
    *,
    afresh: bool = False,
) -> Generator[R | Error, None, None]:
    """Each item's result, in order. `measure` is given the items that the cache does not answer.

    `size` is the progress that one item makes. `afresh` stores results, but takes none.
    """
    if not any(origins):
        yield from measure(items)
        return
    shared = _shared.get()
    ledgers = {} if shared is None else shared
    by_sources = {}
    for sources in {origin.sources for origin in origins if origin}:
        if (sources, kind.name) not in ledgers:
            ledgers[sources, kind.name] = _Ledger(sources, kind.name)
        by_sources[sources] = ledgers[sources, kind.name]
    found = [by_sources[o.sources].known.get(o.key) if o and not afresh else None for o in origins]
    if shared is None and not afresh:
        for ledger in ledgers.values():
            ledger.known.clear()  # It may hold the results of many more tensors than these.
    missing = [item for item, data in zip(items, found, strict=True) if data is None]
    results = measure(missing) if missing else iter(())
    try:
        for item, origin, data in zip(items, origins, found, strict=True):
            if data is not None:
                job.check()
                job.done += size(item)
                yield kind.unpack(unpacked(data))
                continue
            result = next(results)
            if origin:
                ledger = by_sources[origin.sources]
                if isinstance(result, Error) or (plain := kind.pack(result)) is None:
                    ledger.spoil()
                else:
                    ledger.add(origin.key, plain)
            yield result
        next(results, None)  # Lets it end by itself.
    finally:
        if shared is None:
            _flush(ledgers)


def recalled_one(
    kind: Kind[R], origin: Origin | None, measure: Callable[[], R], job: Job, size: int
) -> R:
    (result,) = recalled(kind, [size], [origin], lambda _: iter([measure()]), job, int)
    assert not isinstance(result, Error)
    return result


def note(fact: str, origin: Origin) -> None:
    """Store that something is true of it."""
    ledger = _Ledger(origin.sources, fact)
    ledger.add(origin.key, True)
    ledger.flush()


def holds(fact: str, origin: Origin) -> bool:
    return origin.key in _Ledger(origin.sources, fact).known


def _flush(ledgers: _Ledgers) -> None:
    for ledger in ledgers.values():
        ledger.flush()
