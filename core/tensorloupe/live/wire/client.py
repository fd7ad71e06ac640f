"""The viewer's end of the transport."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import NoneType
from typing import NamedTuple, Self

import zmq

from tensorloupe.live.inspector.records import EVENT_KINDS, Event
from tensorloupe.live.rows.batch import START, Batch, Cursor
from tensorloupe.live.wire import protocol
from tensorloupe.live.wire.protocol import Message, field
from tensorloupe.live.wire.registry import Process, knock
from tensorloupe.system.errors import Error, SourceChanged, cause_of

PATIENCE = 20.0
"""Seconds to wait for an answer, or for a step to let go of the values."""

_KNOCK_EVERY = 0.25
_BUSY_PAUSE = 0.02
_TOKEN_BYTES = 256


class Unreachable(SourceChanged):
    """The process gives no values. Like a file that changed, that ends a job at once."""


class Ended(Unreachable):
    """The process is gone."""


class Overtaken(Error):
    """The process no longer waits for this viewer."""


@dataclass(frozen=True, slots=True)
class Status:
    name: str
    pid: int
    host: str
    rank: int | None
    step: int
    state: str
    """One of "between steps", "in a step" and "held"."""
    quiet: float
    """Seconds since the last step ended."""
    parts: tuple[str, ...]
    troubles: tuple[str, ...]


class Link(NamedTuple):
    name: str
    operation: str
    weight: float


@dataclass(frozen=True, slots=True)
class Relations:
    made_from: tuple[Link, ...]
    used_by: tuple[Link, ...]
    events: tuple[Event, ...]
    """Of the newest tensor of the name."""
    access_count: int


def read_token(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_TOKEN_BYTES).strip()
    except OSError as error:
        raise Error(f"The token file {path} cannot be read: {cause_of(error)}.") from None


@cache
def _context(pid: int) -> "zmq.Context[zmq.Socket[bytes]]":
    """A forked child cannot use its parent's."""
    return zmq.Context()


class Client:
    """Bound to one process, and safe from any thread. Every method raises `Error`."""

    def __init__(self, name: str, port: int, token: bytes, entry: Process | None = None) -> None:
        self.name = name
        self._port, self._token, self._entry = port, token, entry
        self._lock = threading.Lock()
        self._idle: list[zmq.Socket[bytes]] = []
        self._closed = self._ended = False

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()

    def another(self) -> "Client":
        """To the same process."""
        return Client(self.name, self._port, self._token, self._entry)

    def reaches_same(self, other: "Client") -> bool:
        return self._token == other._token

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def status(self, patience: float | None = None) -> Status:
        reply, _ = self.ask({"ask": "status"}, patience)
        with self.decoding():
            return Status(
                field(reply, "name", str),
                field(reply, "pid", int),
                field(reply, "host", str),
                field(reply, "rank", int, NoneType),
                field(reply, "step", int),
                field(reply, "state", str),
                field(reply, "quiet", float),
                tuple(map(str, field(reply, "parts", list))),
                tuple(map(str, field(reply, "troubles", list))),
            )

    def since(self, cursor: Cursor = START) -> Batch:
        """The rows and alerts after `cursor`."""
        reply, data = self.ask({"ask": "since", "cursor": list(cursor)})
        with self.decoding():
            return Batch.decoded(field(reply, "batch", dict), data)

    def relations(self, name: str) -> Relations | None:
        """None unless `inspect_tensor` was given a tensor of that name."""
        reply, _ = self.ask({"ask": "relations", "name": name})
        if not reply.get("tracked"):
            return None
        with self.decoding():
            made_from, used_by = (
                tuple(
                    Link(str(other), str(how), float(weight)) for other, how, weight in reply[key]
                )
                for key in ("made_from", "used_by")
            )
            events = (Event(kind, float(at)) for kind, at in reply["events"] if kind in EVENT_KINDS)
            return Relations(made_from, used_by, tuple(events), field(reply, "access_count", int))

    @contextmanager
    def decoding(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise Error(f"{self.name} sent an answer that makes no sense: {error}.") from None

    def ask(self, request: Message, patience: float | None = None) -> tuple[Message, bytes]:
        began, patience = time.monotonic(), patience or PATIENCE
        if len(frame := protocol.encode(request)) > protocol.REQUEST_BYTES:
            raise Error(f"A request to {self.name} is at most {protocol.REQUEST_BYTES:,} bytes.")
        while frames := self.exchange(frame, began + patience):
            with self.decoding():
                header, data = frames
                reply = protocol.decode(header)
            if reply.get("version") != protocol.VERSION:
                raise Error(protocol.mismatch(self.name, reply))
            if "error" in reply:
                raise (Overtaken if reply.get("lapsed") else Error)(str(reply["error"]))
            if not reply.get("busy"):
                return reply, data
            if time.monotonic() > began + patience:
                raise Unreachable(
                    f"{self.name} has been changing its values for {patience:g} seconds: it is "
                    "stuck inside a step. Its history can still be read."
                )
            time.sleep(_BUSY_PAUSE)
        cause = "it is suspended or stuck" + (
            "" if self._entry else ", or the token is not its own"
        )
        raise Unreachable(f"{self.name} has not answered for {patience:g} seconds: {cause}.")

    def exchange(self, frame: bytes, deadline: float) -> list[bytes] | None:
        """A socket carries one request at a time, and is dropped with one that goes unanswered."""
        self._check_open()
        with self._lock:
            link = self._idle.pop() if self._idle else self._connect()
        frames = None
        try:
            link.send_multipart([self._token, frame])
            while not link.poll(int(1000 * _KNOCK_EVERY)):
                self._ended = self._ended or self._is_gone()
                self._check_open()
                if time.monotonic() > deadline:
                    return None
            frames = link.recv_multipart()
            return frames
        finally:
            with self._lock:
                if frames is None or self._closed:
                    link.close()
                else:
                    self._idle.append(link)

    def _connect(self) -> "zmq.Socket[bytes]":
        link = _context(os.getpid()).socket(zmq.DEALER)
        link.linger = 0
        link.maxmsgsize = protocol.REPLY_BYTES
        link.connect(f"tcp://{protocol.HOST}:{self._port}")
        return link

    def _check_open(self) -> None:
        if self._ended:
            tunnel = "" if self._entry else ", or the tunnel to it has closed"
            raise Ended(f"The process of {self.name} has ended{tunnel}.")
        if self._closed:
            raise Error(f"The connection to {self.name} is closed.")

    def _is_gone(self) -> bool:
        if self._entry is None:
            return knock(self._port) is None
        state = knock(self._port, self._entry.pid)
        return state is None or (state == "silent" and not self._entry.token_file.exists())
