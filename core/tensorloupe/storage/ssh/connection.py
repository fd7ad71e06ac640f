"""One ssh process for each host, shared by all threads. Requests overlap."""

import atexit
import os
import pickle
import re
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from queue import SimpleQueue
from typing import IO, Any, TypeVar

from tensorloupe.storage.remote.requests import SILENCE_SECONDS, result
from tensorloupe.storage.ssh import answers, frames
from tensorloupe.storage.ssh.address import Host
from tensorloupe.system.errors import Disconnected, Error, Unavailable, cause_of
from tensorloupe.system.release import release

T = TypeVar("T")

prompting: dict[str, str] = {}
"""Added to ssh's environment. The window sets it, to be asked for passwords in a dialog."""

_MOST_CHATTER = 1024 * 1024
_SSH_FAILED = 255
_lock = threading.Lock()
_connections: dict[Host, "Connection"] = {}
_greeted: set[Host] = set()
_keepers: list[None] = []
_REFUSALS = re.compile(r"Permission denied|[Aa]uthentication failures|Host key verification failed")


class Lost(Disconnected):
    """A connection that worked has ended, or cannot be made again. The next request tries anew."""

    def __init__(self, message: str, host: Host) -> None:
        super().__init__(message)
        self.host = host

    def __reduce__(self) -> tuple[Any, ...]:
        return Lost, (str(self), self.host)


def connection_to(host: Host) -> "Connection":
    with _lock:
        last = _connections.get(host)
        if last is None or (last.failure and not (last.was_refused and _keepers)):
            last = _connections[host] = Connection(host)
        return last


@contextmanager
def keeping_refusals() -> Iterator[None]:
    """Meanwhile a refused login is not tried again, which could lock an account."""
    _keepers.append(None)
    try:
        yield
    finally:
        _keepers.pop()


def forget_refusals() -> None:
    with _lock:
        for host in [host for host, each in _connections.items() if each.was_refused]:
            del _connections[host]


def reach(host: Host) -> None:
    """Raises `Unavailable` unless the host answers."""
    result(connection_to(host).ask("list", "", f"ssh://{host}/", check=bool))


@atexit.register
def close_all() -> None:
    with _lock:
        _greeted.clear()
        while _connections:
            _connections.popitem()[1].close()


class Connection:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.failure: Unavailable | None = None
        self.was_refused = False
        self.moved = 0
        """The bytes that have gone either way."""
        self._waiting: dict[int, tuple[Future[Any], Callable[[Any], Any]]] = {}
        self._numbers, self._lock = count(frames.PULSE + 1), threading.Lock()
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._complaints: deque[str] = deque(maxlen=3)
        self._heard: float | None = None
        self._ended = threading.Event()
        pipe = subprocess.PIPE
        try:
            self._ssh = subprocess.Popen(
                host.command, stdin=pipe, stdout=pipe, stderr=pipe, env=os.environ | prompting
            )
        except OSError as error:
            raise Unavailable(
                f"{host} cannot be reached: ssh does not run ({cause_of(error)})."
            ) from None
        self._listener = _started(self._listen)
        _started(self._receive)
        _started(self._watch)

    def ask(self, verb: str, *arguments: object, check: Callable[[Any], T]) -> Future[T]:
        """`check` makes the result of the answer. What it raises, but `Error`, is nonsense."""
        future: Future[T] = Future()
        with self._lock:
            if self.failure:
                future.set_exception(self.failure)
                return future
            self._waiting[number := next(self._numbers)] = future, check
        self._send(number, verb, arguments)
        future.add_done_callback(partial(self._withdraw, number))
        return future

    def _withdraw(self, number: int, future: Future[Any]) -> None:
        if future.cancelled():
            self._send(number, "cancel", ())

    def _send(self, number: int, verb: str, arguments: tuple[object, ...]) -> None:
        self._outbox.put(frames.packed(number, pickle.dumps((verb, arguments))))

    def close(self) -> None:
        self._fail(Lost(f"The connection to {self.host} was closed.", self.host))

    def _fail(self, failure: Unavailable) -> None:
        with self._lock:
            self.failure = self.failure or failure
            waiting, self._waiting = self._waiting, {}
        self._ended.set()
        self._outbox.put(None)
        self._ssh.terminate()  # The far side ends with its input.
        for future, _ in waiting.values():
            with suppress(InvalidStateError):
                future.set_exception(self.failure)

    def _receive(self) -> None:
        stream = self._ssh.stdout
        assert stream
        try:
            self._greet(stream)
            _started(self._write)
            while True:
                number, body, size = frames.read(_Heard(stream, self))  # type: ignore[arg-type]
                self.moved += size
                self._settle(number, body)
        except Unavailable as failure:
            self._fail(failure)
        except frames.Garbled:
            self._fail(Unavailable(f"{self.host} answers with nonsense, so it was disconnected."))
        except (EOFError, OSError):
            self._fail(
                Lost(f"The connection to {self.host} was lost.{self._last_words()}", self.host)
            )
        finally:
            self._ssh.wait()
            stream.close()

    def _settle(self, number: int, body: bytes) -> None:
        if not (asked := self._waiting.get(number)):
            return
        future, check = asked
        with suppress(InvalidStateError):
            try:
                if isinstance(answer := answers.decoded(body), Error):
                    raise answer
                future.set_result(check(answer))
            except Error as error:
                future.set_exception(error.with_traceback(None))
            except (ValueError, TypeError, LookupError, AttributeError):
                raise frames.Garbled from None
        self._waiting.pop(number, None)

    def _greet(self, stream: IO[bytes]) -> None:
        """No clock runs yet, since ssh may be waiting for a password."""
        room, theirs = _MOST_CHATTER, None
        while theirs is None and (line := stream.readline(room)):
            room -= len(line)
            if frames.GREETING in line:
                theirs = line.partition(frames.GREETING)[2].strip().decode("ascii", "replace")[:80]
        if theirs == release():
            self._heard = time.monotonic()
            _greeted.add(self.host)
            return
        from tensorloupe.storage.ssh.installation import remedy

        if theirs is not None:
            trouble = f"{self.host} has tensorloupe {theirs}, but this is {release()}."
            raise Unavailable(f"{trouble} {remedy(self.host)}")
        if not room:
            raise Unavailable(f"{self.host} prints without end as one logs in.")
        if self._ssh.wait() == _SSH_FAILED:
            trouble = f"ssh cannot connect to {self.host}.{self._last_words()}"
            self.was_refused = bool(_REFUSALS.search(trouble))
            is_lost = self.host in _greeted and not self.was_refused
            raise Lost(trouble, self.host) if is_lost else Unavailable(trouble)
        trouble = f"This release of tensorloupe does not start on {self.host}.{self._last_words()}"
        raise Unavailable(f"{trouble} {remedy(self.host)}")

    def _write(self) -> None:
        stream = self._ssh.stdin
        assert stream
        with suppress(OSError), stream:
            while (frame := self._outbox.get()) is not None:
                self.moved += len(frame)
                stream.write(frame)
                stream.flush()

    def _listen(self) -> None:
        assert self._ssh.stderr
        with self._ssh.stderr as stream:
            for line in iter(lambda: stream.readline(300), b""):
                if said := line.decode(errors="replace").strip():
                    self._complaints.append(said)

    def _last_words(self) -> str:
        self._listener.join(1)
        return f" It said: {' '.join(self._complaints).rstrip('.')}." if self._complaints else ""

    def _watch(self) -> None:
        """A cable that is pulled ends nothing by itself."""
        while not self._ended.wait(frames.PULSE_SECONDS):
            if self._heard is not None:
                self._send(frames.PULSE, "pulse", ())
                if time.monotonic() - self._heard > SILENCE_SECONDS:
                    self._fail(
                        Lost(
                            f"The connection to {self.host} was lost: it has gone silent.",
                            self.host,
                        )
                    )


class _Heard:
    """A large answer on a slow line is no silence."""

    def __init__(self, stream: IO[bytes], connection: Connection) -> None:
        self._stream, self._connection = stream, connection

    def read(self, length: int) -> bytes:
        parts = []
        while length and (part := self._stream.read(min(length, 64 * 1024))):
            self._connection._heard = time.monotonic()
            parts.append(part)
            length -= len(part)
        return b"".join(parts)


def _started(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="tensorloupe-ssh", daemon=True)
    thread.start()
    return thread


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_connections.clear)
