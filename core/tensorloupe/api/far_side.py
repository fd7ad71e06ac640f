"""The far end of an ssh connection: it answers on standard output, and ends with its input.

Requests are pickles. They come from the user who logged in, who could run anything here anyway.
"""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from hashlib import sha256
from importlib import import_module
from itertools import islice
from types import ModuleType
from typing import IO, Any, NoReturn

from tensorloupe.engine import parcels
from tensorloupe.engine.cache.origins import is_settled
from tensorloupe.engine.job import Cancelled, Job
from tensorloupe.engine.pool import pool, thread_count
from tensorloupe.formats.discovery.local_folder import LocalFolder
from tensorloupe.formats.discovery.symlinks import Bounds
from tensorloupe.storage.files import FileStorage
from tensorloupe.storage.remote.links import Missing
from tensorloupe.storage.ssh import answers, frames
from tensorloupe.storage.ssh.site import file_there, path_there, tag_of
from tensorloupe.system.errors import Error, Unavailable
from tensorloupe.system.release import release

_PATIENCE_SECONDS = 600
"""A laptop that has said nothing for so long has gone."""
_MOST_STAMPED = 100_000


def _list(job: Job, path: str, name: str) -> tuple[list[str], list[str]]:
    if not os.path.isdir(there := path_there(path)):  # noqa: PTH112
        return [], []
    folder = LocalFolder(there)
    try:
        return folder.files(), folder.folders()
    except Error as error:
        raise Error(str(error).replace(str(there), name)) from None


def _probe(job: Job, path: str, name: str, chosen: str, start: int, stop: int) -> object:
    there, root = path_there(path), path_there(chosen)
    try:
        if not os.path.lexists(there):
            raise Missing(f"{there} does not exist.")
        if path != chosen:
            is_folder = os.path.isdir(root)  # noqa: PTH112
            Bounds(root if is_folder else root.parent).admit(there, () if is_folder else (root,))
        with closing(FileStorage(there)) as file:
            data = file.read(start, max(min(stop, file.size) - start, 0))
            return file.size, tag_of(file), is_settled(file) and file.shows_writes, data
    except Error as error:
        raise type(error)(str(error).replace(str(there), name)) from None


def _read(job: Job, path: str, name: str, tag: str, start: int, stop: int) -> bytes:
    return file_there(path, name, tag).read(start, stop - start)


def _stamp(job: Job, path: str) -> str:
    """Differs once any file beneath it has."""
    there, marks = path_there(path), []
    files = (os.path.join(at, name) for at, _, names in os.walk(there) for name in names)  # noqa: PTH118
    for file in (str(there), *islice(files, _MOST_STAMPED)):
        with suppress(OSError):
            status = os.stat(file)  # noqa: PTH116
            marks.append((str(file), status.st_ino, status.st_size, status.st_mtime_ns))
    return sha256(repr(sorted(marks)).encode()).hexdigest() if marks else ""


def _map(job: Job, payload: bytes) -> list[object]:
    (function, items), _ = parcels.unpacked(payload)
    return [function(item) for item in job.paced(items)]


def _relay() -> ModuleType:
    return import_module("tensorloupe.live.wire.relay")


VERBS: dict[str, Callable[..., object]] = {
    "list": _list,
    "probe": _probe,
    "read": _read,
    "stamp": _stamp,
    "map": _map,
    "processes": lambda job: _relay().listed_here(),
    "relay": lambda job, *message: _relay().relayed(*message),
    "measure": lambda job, payload: parcels.answers_to(payload, job),
}


class _Server:
    def __init__(self, output: IO[bytes]) -> None:
        self._output, self._lock = output, threading.Lock()
        self._jobs: dict[int, Job] = {}
        self._quick = ThreadPoolExecutor(16)
        self._heard = time.monotonic()

    def send(self, data: bytes) -> None:
        try:
            with self._lock:
                self._output.write(data)
                self._output.flush()
        except OSError:
            os._exit(0)

    def take(self, number: int, verb: str, arguments: tuple[Any, ...]) -> None:
        self._heard = time.monotonic()
        if verb == "cancel":
            self._jobs.get(number, Job()).cancel()
        elif verb != "pulse":
            self._jobs[number] = Job()
            # A click's reads do not wait behind a scan.
            threads = pool(thread_count()) if verb == "measure" else self._quick
            threads.submit(self._answer, number, VERBS[verb], arguments)

    def _answer(self, number: int, work: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        try:
            self._jobs[number].check()
            body = answers.encoded(work(self._jobs[number], *arguments))
            if len(body) > frames.LARGEST:
                raise MemoryError
        except Cancelled:
            body = answers.encoded(Error("It was withdrawn."))
        except Error as error:
            body = answers.encoded(error)
        except Exception as error:  # It stops the work, and is taken for no damage and no change.
            told = f"The far side was stopped by {type(error).__name__}: {error}"
            body = answers.encoded(Unavailable(told))
        del self._jobs[number]
        self.send(frames.packed(number, body))

    def pulse(self) -> NoReturn:
        while time.monotonic() - self._heard < _PATIENCE_SECONDS:
            time.sleep(frames.PULSE_SECONDS)
            self.send(frames.packed(frames.PULSE, b""))
        os._exit(0)


def serve() -> NoReturn:
    server = _Server(os.fdopen(os.dup(sys.stdout.fileno()), "wb"))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a library prints is no answer.
    server.send(frames.GREETING + release().encode() + b"\n")
    threading.Thread(target=server.pulse, daemon=True).start()
    threading.Thread(target=_warm_up, daemon=True).start()
    with suppress(EOFError, OSError, frames.Garbled):
        while True:
            number, body, _ = frames.read(sys.stdin.buffer)
            server.take(number, *pickle.loads(body))
    os._exit(0)  # No thread is waited for.


def _warm_up() -> None:
    """While headers travel."""
    import tensorloupe.measure.kernels.runs  # noqa: F401
