"""The cache's SQLite file: batches of results, under the files that they were measured from.

Nothing here fails or stalls a job. A cache that cannot be used is empty, and a damaged one is
deleted, to be built again.
"""

import os
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from tensorloupe.system.errors import Error, cause_of

LIMIT_BYTES = 512 * 2**20

_FILE = "results-1.sqlite"
"""The number is the version of the tables."""
_TABLES = (
    "CREATE TABLE scopes (scope BLOB PRIMARY KEY, used INTEGER) WITHOUT ROWID",
    "CREATE TABLE batches (scope BLOB, kind TEXT, count INTEGER, checksum INTEGER, data BLOB)",
    "CREATE INDEX batches_by_scope ON batches (scope, kind)",
    "CREATE INDEX scopes_by_use ON scopes (used)",
)
_PATIENCE_SECONDS = 0.25
_REST_SECONDS = 10.0
_OUTSIDE_CAUSES = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
)

# After waiting in vain for a lock, we do not wait again until then: by file, and whether to write.
_impatient_until: dict[tuple[Path, bool], float] = {}


class _Damaged(Exception):
    """What SQLite gave is not what was stored."""


def is_on() -> bool:
    return _setting().lower() not in ("off", "0", "no", "false")


def location() -> Path:
    """The file, whether or not the cache is on."""
    if not is_on() or _setting().lower() in ("", "on", "1", "yes", "true"):
        try:
            return user_cache_path("tensorloupe", False) / _FILE
        except RuntimeError:  # As in a container that is run under a bare number.
            raise Error(
                "There is no cache, since this user has no home folder. "
                "Set TENSORLOUPE_CACHE to a folder."
            ) from None
    return Path(os.path.expanduser(_setting()), _FILE).absolute()  # noqa: PTH111


def load(scope: bytes, kind: str) -> list[bytes]:
    """The batches of one kind. Loading any counts as a use of the scope."""
    batches = []
    with _attempt(writing=False), _transaction(writing=False) as database:
        query = "SELECT checksum, data FROM batches WHERE scope = ? AND kind = ?"
        rows = database.execute(query, (scope, kind)).fetchall()
        for checksum, data in rows:
            if not isinstance(data, bytes) or checksum != _checksum(scope, kind, data):
                raise _Damaged
        batches = [data for _, data in rows]
    if batches:
        with _attempt(writing=True), _transaction(writing=True) as database:
            _touch(database, scope)
    return batches


def store(scope: bytes, kind: str, count: int, data: bytes) -> None:
    """Add a batch of `count` results, and drop the scopes used longest ago if room runs out."""
    row = scope, kind, count, _checksum(scope, kind, data), data
    with _attempt(writing=True), _transaction(writing=True) as database:
        database.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?)", row)
        _touch(database, scope)
        while _bytes_used(database) > LIMIT_BYTES:
            oldest = database.execute("SELECT scope FROM scopes ORDER BY used LIMIT 1").fetchone()
            if oldest is None or not _delete(database, oldest[0]):
                raise _Damaged


def forget(scope: bytes) -> None:
    with _attempt(writing=True), _transaction(writing=True) as database:
        _delete(database, scope)


def result_count() -> int:
    with _attempt(writing=False), _transaction(writing=False) as database:
        return int(database.execute("SELECT total(count) FROM batches").fetchone()[0])
    return 0


def size() -> int:
    with suppress(OSError, Error):
        return location().stat().st_size
    return 0


def clear() -> None:
    """A process that has the file open carries on, and starts a new one with its next batch."""
    path = location()
    for file in (path, path.with_name(f"{path.name}-journal")):
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            if os.path.lexists(file):
                raise Error(f"{file} cannot be deleted: {cause_of(error)}.") from None


def _setting() -> str:
    return os.environ.get("TENSORLOUPE_CACHE", "")


def _checksum(scope: bytes, kind: str, data: bytes) -> int:
    """SQLite does not notice a changed byte within a row."""
    return zlib.crc32(data, zlib.crc32(scope + kind.encode()))


def _touch(database: sqlite3.Connection, scope: bytes) -> None:
    database.execute("INSERT OR REPLACE INTO scopes VALUES (?, ?)", (scope, time.time_ns()))


def _delete(database: sqlite3.Connection, scope: bytes) -> bool:
    database.execute("DELETE FROM batches WHERE scope = ?", (scope,))
    return database.execute("DELETE FROM scopes WHERE scope = ?", (scope,)).rowcount > 0


def _bytes_used(database: sqlite3.Connection) -> int:
    pages, free, each = (
        int(database.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * each


@contextmanager
def _transaction(*, writing: bool) -> Iterator[sqlite3.Connection]:
    """On a connection of its own, so that threads and forks share nothing.

    The journal is the plain one, since a write-ahead log fails in a home folder on a network.
    """
    path = location()
    if writing:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.stat().st_size:
        raise FileNotFoundError  # Another process is just making it.
    is_patient = time.monotonic() > _impatient_until.get((path, writing), 0.0)
    wait = _PATIENCE_SECONDS if is_patient else 0.0
    with closing(sqlite3.connect(path, wait, isolation_level=None)) as database:
        if writing:
            database.execute("PRAGMA synchronous = OFF")  # What a power cut spoils is rebuilt.
            if not path.stat().st_size:
                with suppress(OSError):  # It tells of models that others may not be able to read.
                    path.chmod(0o600)
                database.execute("PRAGMA auto_vacuum = FULL")
        database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
        if not database.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchone():
            if not writing:
                raise FileNotFoundError
            for statement in _TABLES:
                database.execute(statement)
        yield database
        database.execute("COMMIT")


@contextmanager
def _attempt(*, writing: bool) -> Iterator[None]:
    try:
        yield
    except (OSError, Error):
        pass
    # SQLite's complaint may quote the damaged bytes, and a damaged length may be vast.
    except (sqlite3.Error, _Damaged, UnicodeDecodeError, MemoryError) as error:
        code, path = getattr(error, "sqlite_errorcode", 0), location()
        if code == sqlite3.SQLITE_BUSY:
            _impatient_until[path, writing] = time.monotonic() + _REST_SECONDS
        elif _shows_damage(code, path):
            with suppress(Error):
                clear()


def _shows_damage(code: int, path: Path) -> bool:
    if code & 0xFF == sqlite3.SQLITE_READONLY:  # One byte of the header can claim this.
        return code == sqlite3.SQLITE_READONLY and os.access(path, os.W_OK)
    return code & 0xFF not in _OUTSIDE_CAUSES
