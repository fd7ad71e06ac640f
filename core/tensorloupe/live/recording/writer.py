"""Copying a store's rows and alerts into a recording, from a thread of the training process.

It uses SQLite's rollback journal, not WAL, which fails on network file systems and keeps the
newest rows in a second file. Each write has its own connection, so a fork inherits none to close.
"""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from tensorloupe.live.inspector.store import Store
from tensorloupe.live.process.exhibit import Item
from tensorloupe.live.process.trouble import Trouble
from tensorloupe.live.recording import evidence, schema
from tensorloupe.live.recording.ownership import InUse, Ownership
from tensorloupe.live.rows.alerts import alert_fields, fact_fields
from tensorloupe.live.rows.batch import START, Batch
from tensorloupe.system.errors import Error
from tensorloupe.tensor.findings import Finding

PERIOD = 0.25
_LOCK_SECONDS = 2.0
_CLOSING_SECONDS = 10.0
_MOST_NAMES = 100_000


class _Taken(Error):
    """A file is there that cannot be continued."""


class Recorder:
    """It never raises. Rows that cannot be written wait in the store, and are tried again."""

    def __init__(self, store: Store, path: Path, trouble: Trouble, rank: int | None) -> None:
        self._store, self._trouble = store, trouble
        self._cursor = START
        self._ids: dict[str, int] = {}
        self._evidence: dict[Finding, Mapping[str, Item]] = {}
        self._saved: dict[Finding, Finding] = {}
        self._pid = os.getpid()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tensorloupe-recorder", daemon=True)
        self.path = path
        with trouble.guard(f"Nothing is recorded to {self.path}"):
            wanted = path.absolute()
            self._session = self._begin(_marked(wanted, f".{rank}") if rank else wanted)
            store.expect_reader()
            self._thread.start()

    def keep(self, alert: Finding, items: Mapping[str, Item]) -> None:
        """Takes the evidence of an alert that is about to be raised."""
        if self._thread.is_alive():
            self._evidence[alert] = items

    def close(self) -> None:
        """Writes what is left. A disk that hangs does not keep the program from ending."""
        if os.getpid() == self._pid and self._thread.is_alive():
            self._closing.set()
            self._thread.join(_CLOSING_SECONDS)

    def _begin(self, wanted: Path) -> int:
        wanted.parent.mkdir(parents=True, exist_ok=True)
        self.path, obstacle, is_second_job = wanted, None, False
        for number in count(2):
            try:
                session = self._take_over(only_if_new=is_second_job)
                break
            except InUse:
                obstacle = obstacle or _Taken(f"Another job is writing {self.path}.")
                is_second_job = True
            except _Taken as error:
                obstacle = obstacle or error
            self.path = _marked(wanted, f"-{number}")
        if obstacle:
            self._trouble.report(f"The recording goes to {self.path}", obstacle)
        return session

    def _take_over(self, *, only_if_new: bool) -> int:
        with ExitStack() as on_failure:
            self._ownership = Ownership(self.path)
            on_failure.callback(self._ownership.release)
            if only_if_new and self.path.exists():
                raise _Taken(f"{self.path} is another job's.")
            session = _begin_session(self.path)
            on_failure.pop_all()
        return session

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(PERIOD)
            try:
                self._catch_up()
            except Exception as error:
                # Another program's reading only delays the rows.
                if is_last or getattr(error, "sqlite_errorcode", 0) != sqlite3.SQLITE_BUSY:
                    self._trouble.report(f"{self.path} could not be written", error)
        self._ownership.release()

    def _catch_up(self) -> None:
        while True:
            batch = self._store.since(self._cursor)
            if len(batch.rows) or batch.alerts:
                batch = replace(batch, alerts=tuple(map(self._with_evidence, batch.alerts)))
                if len(self._ids) > _MOST_NAMES:
                    self._ids.clear()
                with _transaction(self.path, "rw") as database:
                    new = self._write(database, batch)
                self._ids |= new
            self._cursor = batch.cursor
            if not batch.more:
                return

    def _with_evidence(self, alert: Finding) -> Finding:
        """It is tried once, though the alert may have to wait for another write."""
        if items := self._evidence.pop(alert, None):
            with self._trouble.guard("The evidence of a fault was not saved"):
                self._saved[alert] = evidence.saved(alert, items, self.path, self._session)
        return self._saved.get(alert, alert)

    def _write(self, database: sqlite3.Connection, batch: Batch) -> dict[str, int]:
        """The ids of the names that are new."""
        new = {
            name: _insert(database, "series", _storable(name), regime)
            for name, regime in zip(batch.names, batch.regimes, strict=True)
            if name not in self._ids
        }
        ids = np.array([self._ids.get(name) or new[name] for name in batch.names], np.int64)
        batch.rows["series"] = ids[batch.rows["series"]]
        stretch = _insert(database, "stretches", self._session, schema.packed(batch.rows))
        for alert in batch.alerts:
            _insert(database, "alerts", self._session, stretch, *_columns(alert))
        return new


def _columns(alert: Finding) -> tuple[object, ...]:
    kind, severity, tensors, message, step, index = alert_fields(alert)
    names, facts = json.dumps(list(map(_storable, tensors))), fact_fields(alert)
    for key in "headline", "detail":
        facts[key] = [_storable(part) if isinstance(part, str) else part for part in facts[key]]
    return kind, severity, names, _storable(message), step, json.dumps(index), json.dumps(facts)


def _begin_session(path: Path) -> int:
    version = schema.version_of(path)
    if version is None and path.exists() and (path.stat().st_size or not path.is_file()):
        raise _Taken(f"{path} is not a recording, and was left as it is.")
    if version is not None and not 1 <= version <= schema.VERSION:
        raise _Taken(f"{path} was recorded by another version, and was left as it is.")
    try:
        with _transaction(path, "rwc") as database:
            # Asked anew: opening has rolled back any upgrade that a killed job left half done.
            (found,) = database.execute("PRAGMA user_version").fetchone()
            for statement in schema.UPGRADES[found]:
                database.execute(statement)
            for table in schema.TABLES:
                database.execute(f"SELECT max(id) FROM {table}").fetchone()
            return _insert(database, "sessions", time.time())
    except sqlite3.DatabaseError as error:
        harms = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR
        if version and error.sqlite_errorcode in (*harms, sqlite3.SQLITE_BUSY):
            state = "damaged" if error.sqlite_errorcode in harms else "locked"
            raise _Taken(f"{path} is {state}, and was left as it is.") from None
        raise


@contextmanager
def _transaction(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    """Closing rolls back whatever was not committed."""
    address = schema.uri(path, f"mode={mode}")
    with closing(sqlite3.connect(address, _LOCK_SECONDS, isolation_level=None, uri=True)) as opened:
        opened.execute("PRAGMA synchronous = NORMAL")
        opened.execute("BEGIN IMMEDIATE")
        yield opened
        opened.execute("COMMIT")


def _insert(database: sqlite3.Connection, table: str, *values: object) -> int:
    statement = f"INSERT INTO {table} VALUES (NULL{', ?' * len(values)})"
    return database.execute(statement, values).lastrowid or 0


def _marked(path: Path, mark: str) -> Path:
    return path.with_name(f"{path.stem}{mark}{path.suffix}")


def _storable(text: str) -> str:
    """SQLite refuses a lone surrogate."""
    return text.encode(errors="backslashreplace").decode()
