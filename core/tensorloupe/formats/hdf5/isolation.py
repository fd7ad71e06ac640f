"""The child process in which h5py runs, as its parent sees it.

One child serves all files, a request at a time, as h5py's own lock would have it. It opens no file:
it asks for bytes, so archives and URLs work, and a file that changes is noticed.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import tensorloupe
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.hdf5.wire import OUT_OF_MEMORY, Answer, Call, Reference, Step, Wire
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error, cause_of

MOST_DEATHS = 3
"""Over one file. Each may take seconds."""
_PIPE_BYTES = 2**20
_SILENCE = (EOFError, BrokenPipeError, pickle.UnpicklingError)
_CAUSES = {
    OUT_OF_MEMORY: "asks for far more memory than the file accounts for",
    -getattr(signal, "SIGPROF", -1): "never finishes",  # On Windows it exits with 1.
}

_numbers: "weakref.WeakKeyDictionary[Storage | Folder, int]" = weakref.WeakKeyDictionary()
_next_number = count()
_deaths: "weakref.WeakKeyDictionary[Storage, dict[str, str]]" = weakref.WeakKeyDictionary()
"""The sentence for each place in a file that has ended a child."""


class Died(Error):
    """Over this file, now or before."""


class _Gone(Exception):
    """The child has ended."""


class _Child(Wire):
    def __init__(self) -> None:
        # Nothing from the current folder, which may be a download.
        paths = [*filter(None, sys.path), str(Path(tensorloupe.__file__).parents[1])]
        self.process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tensorloupe.formats.hdf5.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        assert process.stdout and process.stdin
        super().__init__(process.stdout, process.stdin)
        _widen(process.stdout.fileno(), process.stdin.fileno())
        self.end = weakref.finalize(self, _end, process)
        self.place: str | None = None
        """Where it is at work, once it has started."""
        self._lent: dict[int, Storage | Folder] = {}

    def refer(self, target: object) -> Reference | None:
        if not isinstance(target, Storage | Folder):
            return None
        number = _numbers.setdefault(target, next(_next_number))
        self._lent[number] = target
        return Reference(number, target.name, target.size if isinstance(target, Storage) else None)

    def resolve(self, reference: Reference) -> Storage | Folder:
        return self._lent[reference.number]

    def ask(self, request: tuple[object, ...]) -> Answer:
        try:
            message = self._exchange(request)
            while not isinstance(message, Answer):
                if isinstance(message, Step):
                    self.place = message.place
                    message = self._exchange(None)
                else:
                    message = self._exchange(_answer(message))
        except BaseException:
            self.end()
            raise
        finally:
            self._lent.clear()
        if message.is_last:
            self.end()
        return message

    def _exchange(self, message: object) -> Answer | Step | Call:
        try:
            if message is not None:
                self.send(message)
            received: Answer | Step | Call = self.receive()
        except _SILENCE:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(1)  # For its own status.
            raise _Gone from None
        return received


class _Turns:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.child: _Child | None = None

    def forget(self) -> None:
        """After a fork: the child is the other process's."""
        if self.child:
            self.child.end.detach()
        self.lock, self.child = threading.Lock(), None


_turns = _Turns()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_turns.forget)


def deaths_over(storage: Storage) -> dict[str, str]:
    return _deaths.setdefault(storage, {})


def in_child(task: str, storage: Storage, place: str, *arguments: object) -> Any:
    """What the task of that name gives. `place` is the part of the file, in words."""
    with _turns.lock:
        deaths = deaths_over(storage)
        if place in deaths or len(deaths) >= MOST_DEATHS:
            raise Died(deaths.get(place) or next(iter(deaths.values())))
        while True:
            is_fresh = not (_turns.child and _turns.child.end.alive)
            child = _turns.child = _started(storage) if is_fresh else _turns.child
            assert child
            try:
                return child.ask((task, storage, place, arguments)).result()
            except _Gone:
                cause = _CAUSES.get(child.process.returncode)
                if child.place is None:
                    raise _no_child(storage, "it ended at once") from None
                if cause or is_fresh:  # Or else an earlier file may have spoiled its memory.
                    break
        deaths[child.place] = (
            f"{storage.name} is damaged: the HDF5 library {cause or 'crashes'} "
            f"when it reads {child.place}."
        )
        raise Died(deaths[child.place])


def _started(storage: Storage) -> _Child:
    try:
        return _Child()
    except OSError as error:
        raise _no_child(storage, cause_of(error)) from None


def _no_child(storage: Storage, cause: str) -> Error:
    return Error(
        f"{storage.name} is read in a second process, "
        f"but {sys.executable} cannot run h5py there: {cause}."
    )


def _answer(call: Call) -> Answer:
    try:
        return Answer(getattr(call.target, call.method)(*call.arguments))
    except Error as error:
        return Answer(error=error)


def _widen(*pipes: int) -> None:
    if sys.platform == "linux":
        import fcntl

        for pipe in pipes:
            with suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with suppress(OSError), process:  # Closes the pipes, and waits.
        pass
