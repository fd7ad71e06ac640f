"""The program of the child process: it does one request after another, until its parent goes."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import Any
from weakref import WeakValueDictionary

from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.hdf5.budget import Budget, is_bloated, memory_held
from tensorloupe.formats.hdf5.datasets import read_region
from tensorloupe.formats.hdf5.handle import Handle
from tensorloupe.formats.hdf5.walk import walk
from tensorloupe.formats.hdf5.wire import OUT_OF_MEMORY, Answer, Call, Reference, Step, Wire
from tensorloupe.storage.base import Storage

_OPEN_FILES = 8


class _Parent(Wire):
    budget: Budget

    def __init__(self) -> None:
        # Whatever a library prints must not get into the pipe.
        super().__init__(os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb"))
        os.dup2(2, 1)
        self._theirs = WeakValueDictionary[int, Any]()
        self._handle = lru_cache(_OPEN_FILES)(Handle)

    def refer(self, target: object) -> Reference | None:
        return target.reference if isinstance(target, _Theirs) else None

    def resolve(self, reference: Reference) -> Storage | Folder:
        kind = _TheirFolder if reference.size is None else _TheirStorage
        found: Storage | Folder = self._theirs.setdefault(reference.number, kind(self, reference))
        return found

    def step(self, place: str | None) -> None:
        """Without a place, at the same one."""
        if place:
            self.send(Step(place))
        self.budget.step()

    def serve(self) -> None:
        held_at_first = memory_held()
        while True:
            answer = self._answer(*self.receive())
            self.send(answer._replace(is_last=is_bloated(held_at_first)))

    def _answer(self, task: str, storage: Storage, place: str, arguments: Sequence[Any]) -> Answer:
        work_bytes, *rest = arguments
        self.budget = Budget(storage.size, work_bytes)
        self.step(place)
        try:
            if task == "walk":
                return Answer(walk(storage, self.step, *rest))
            return Answer(read_region(self._handle(storage), *rest))
        except MemoryError:
            os._exit(OUT_OF_MEMORY)
        except Exception as error:
            return Answer(error=error)
        finally:
            self.budget.lift()


class _Theirs:
    def __init__(self, parent: _Parent, reference: Reference) -> None:
        self.parent, self.reference = parent, reference

    def call(self, method: str, *arguments: object) -> Any:
        self.parent.send(Call(self, method, arguments))
        return self.parent.receive().result()


class _TheirStorage(_Theirs, Storage):
    def __init__(self, parent: _Parent, reference: Reference) -> None:
        _Theirs.__init__(self, parent, reference)
        Storage.__init__(self, reference.name, reference.size or 0)

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        for run, offset in enumerate(offsets):
            self.parent.budget.read(length)
            into[run * length : (run + 1) * length] = self.call("read", offset, length)


class _TheirFolder(_Theirs):
    """As much of a `Folder` as links need."""

    def find(self, named: str) -> Any:
        return self.call("find", named)

    def has(self, relative: str) -> Any:
        return self.call("has", relative)

    def open_part(self, relative: str, owner: Storage) -> Any:
        return self.call("open_part", relative, owner)


def main() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
    with suppress(ImportError):
        import_module("hdf5plugin")  # Registers its filters.
    try:
        _Parent().serve()
    finally:
        os._exit(0)  # Closing the files would call a parent that has gone.


if __name__ == "__main__":
    main()
