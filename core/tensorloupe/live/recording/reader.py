"""Reading a recording piece by piece, while it is written or after.

No lock is taken and nothing is written, so no reader can hold up the training, and a read-only
folder will do. The price is that a read may meet a half-written page, and must then be repeated.
"""

import json
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorloupe import __version__
from tensorloupe.anatomy.names.regimes import Regime
from tensorloupe.live.inspector.journal import BATCH_ROWS
from tensorloupe.live.recording import schema
from tensorloupe.live.rows.alerts import as_alert
from tensorloupe.live.rows.batch import Batch, as_regime
from tensorloupe.live.rows.series import ROW, joined
from tensorloupe.storage.files import unreadable
from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding

T = TypeVar("T")

_HARM = (
    *(sqlite3.DatabaseError, zlib.error),
    *(LookupError, TypeError, ValueError, OverflowError, RecursionError),
)
_MOST_STRETCHES = 2048
_MOST_ALERTS = 4096
_LONGEST_HOLE = 4096
_ATTEMPTS = 4
_WRITE_SECONDS = 0.05


class Place(NamedTuple):
    """The last ids that were read."""

    stretch: int = 0
    alert: int = 0
    checksum: int = 0
    """Of that stretch, by which a file that has been replaced is known."""


@dataclass(slots=True)
class Piece:
    place: Place
    batches: list[tuple[int, Batch]] = field(default_factory=list)
    """Each with its session."""
    more: bool = False
    is_damaged: bool = False
    is_replaced: bool = False
    last_stretch: int = 0
    """The file's, if it is known."""


def read_piece(path: Path, place: Place) -> Piece:
    """A bounded part of what follows `place`. Raises `Error` if nothing can be made of the file."""
    try:
        _check_version(path)
        for _ in range(_ATTEMPTS):
            before = _stamp(path)
            piece = _attempt(path, place)
            if piece and not (piece.is_damaged or piece.is_replaced):
                break
            time.sleep(_WRITE_SECONDS)
            if _stamp(path) == before:
                break
    except OSError as error:
        raise unreadable(path, error) from None
    if piece is None:
        raise Error(f"{path} is a recording, but too damaged to read.")
    # The writer was killed in the middle of a write, or is still at it.
    piece.is_damaged &= piece.more or not Path(f"{path}-journal").exists()
    return piece


def _check_version(path: Path) -> None:
    if (version := schema.version_of(path)) is None:
        what = "is not a recording" if path.stat().st_size else "is empty (0 bytes)"
        raise Error(f"{path} {what}.")
    if version > schema.VERSION:
        raise Error(
            f"{path} was recorded by a newer tensorloupe, in format {version}. This one, "
            f"{__version__}, reads up to format {schema.VERSION}: upgrade it."
        )


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _attempt(path: Path, place: Place) -> Piece | None:
    try:
        with closing(sqlite3.connect(schema.uri(path, "immutable=1"), uri=True)) as opened:
            opened.execute("PRAGMA writable_schema = ON")  # So that a file that is cut off opens.
            stored = "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE TABLE%'"
            # A view in a table's place could compute without end.
            if not schema.TABLES.keys() <= {name for (name,) in opened.execute(stored)}:
                return None
            return _Reading(opened, place).read()
    except _HARM:
        return None


class _Reading:
    def __init__(self, database: sqlite3.Connection, place: Place) -> None:
        self._database = database
        self._piece = Piece(place)

    def read(self) -> Piece:
        piece, place = self._piece, self._piece.place
        if place.stretch:
            checksum = self._one("stretches", place.stretch, lambda _, data: zlib.crc32(data))
            if checksum != place.checksum and not piece.is_damaged:
                return Piece(Place(), more=True, is_replaced=True)
        stretches, alerts = self._stretches(), self._alerts()
        for session, run in groupby(stretches, lambda each: each[0]):
            rows = joined(rows for _, rows in run)
            piece.batches.append((session, self._named(rows, alerts.pop(session, []))))
        for session, found in alerts.items():
            piece.batches.append((session, self._named(np.empty(0, ROW), found)))
        with suppress(*_HARM):
            (last,) = self._database.execute("SELECT max(id) FROM stretches").fetchone()
            piece.last_stretch = int(last)
        return piece

    def _stretches(self) -> list[tuple[int, Array]]:
        def decoded(session: Any, data: Any) -> tuple[int, Array, int]:
            return int(session), schema.unpacked(data), zlib.crc32(data)

        piece, found, size = self._piece, [], 0
        for id, (session, rows, checksum) in self._after("stretches", piece.place.stretch, decoded):
            found.append((session, rows))
            piece.place = piece.place._replace(stretch=id, checksum=checksum)
            size += len(rows)
            if size >= 4 * BATCH_ROWS or len(found) == _MOST_STRETCHES:
                piece.more = True
                break
        return found

    def _alerts(self) -> dict[int, list[Finding]]:
        """Those that go with the stretches read so far, by session."""

        def decoded(session: Any, stretch: Any, *told: Any) -> tuple[int, int, Finding]:
            kind, severity, tensors, message, step, index, *added = told
            # A row of format 1 has no facts: no column, or NULL once the file is upgraded.
            facts = json.loads(added[0]) if added and added[0] is not None else None
            fields = kind, severity, json.loads(tensors), message, step, json.loads(index)
            return int(session), int(stretch), as_alert(fields, facts)

        piece, found = self._piece, dict[int, list[Finding]]()
        alerts = self._after("alerts", piece.place.alert, decoded)
        for number, (id, (session, stretch, alert)) in enumerate(alerts):
            if number == _MOST_ALERTS or (piece.more and stretch > piece.place.stretch):
                piece.more = True
                break
            found.setdefault(session, []).append(alert)
            piece.place = piece.place._replace(alert=id)
        return found

    def _named(self, rows: Array, alerts: list[Finding]) -> Batch:
        def decoded(name: Any, regime: Any) -> tuple[str, Regime]:
            return str(name), as_regime(regime)

        ids = np.unique(rows["series"]).tolist()
        known = {id: found for id in ids if (found := self._one("series", id, decoded))}
        self._piece.is_damaged |= len(known) < len(ids)
        rows = rows.compress(np.isin(rows["series"], list(known)))
        rows["series"] = np.searchsorted(list(known), rows["series"])
        names = tuple(name for name, _ in known.values())
        return Batch(names, tuple(regime for _, regime in known.values()), rows, tuple(alerts))

    def _one(self, table: str, id: int, decoded: Callable[..., T]) -> T | None:
        try:
            row = self._database.execute(f"SELECT * FROM {table} WHERE id = ?", (id,)).fetchone()
            return decoded(*row[1:]) if row else None
        except _HARM:
            self._piece.is_damaged = True
            return None

    def _after(self, table: str, last: int, decoded: Callable[..., T]) -> Iterator[tuple[int, T]]:
        """Each row by its own query, so that a damaged page loses only what lies on it."""
        query, wanted = f"SELECT * FROM {table} WHERE id >= ? ORDER BY id LIMIT 1", last + 1
        while wanted - last < _LONGEST_HOLE:
            try:
                if (row := self._database.execute(query, (wanted,)).fetchone()) is None:
                    return
                if row[0] != wanted:
                    raise ValueError("A row is missing.")
                found = decoded(*row[1:])
            except _HARM:
                self._piece.is_damaged = True
            else:
                last = wanted
                yield wanted, found
            wanted += 1
