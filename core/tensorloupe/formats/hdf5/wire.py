"""Messages between a process and its child. Storages and folders travel as references.

What is pickled here is this library's own objects, never bytes from a checkpoint.
"""

import pickle
from abc import ABC, abstractmethod
from typing import IO, Any, NamedTuple

import numpy as np

from tensorloupe.formats.common.folder import Folder
from tensorloupe.storage.base import Storage

OUT_OF_MEMORY = 3
"""The child's exit status."""


class Reference(NamedTuple):
    number: int
    name: str
    size: int | None
    """None for a folder."""


class Call(NamedTuple):
    """From the child, for a method of a storage or a folder. An `Answer` follows."""

    target: object
    method: str
    arguments: tuple[object, ...]


class Step(NamedTuple):
    """From the child, so that it is known where it died."""

    place: str


class Answer(NamedTuple):
    value: Any = None
    error: Exception | None = None
    is_last: bool = False
    """The child holds too much memory to go on."""

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


class Wire(ABC):
    """One end."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    @abstractmethod
    def refer(self, target: object) -> Reference | None:
        """None for what travels itself."""

    @abstractmethod
    def resolve(self, reference: Reference) -> Storage | Folder: ...

    def send(self, message: object) -> None:
        _Sender(self._outgoing, self).dump(message)
        self._outgoing.flush()

    def receive(self) -> Any:
        return _Receiver(self._incoming, self).load()


class _Sender(pickle.Pickler):
    def __init__(self, pipe: IO[bytes], wire: Wire) -> None:
        super().__init__(pipe, pickle.HIGHEST_PROTOCOL)
        self._wire = wire

    def persistent_id(self, obj: object) -> Reference | None:
        return self._wire.refer(obj)

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, np.dtype) and obj.isbuiltin:
            return np.dtype, (obj.type,)  # numpy's pickle would give a copy, which is not builtin.
        return NotImplemented


class _Receiver(pickle.Unpickler):
    def __init__(self, pipe: IO[bytes], wire: Wire) -> None:
        super().__init__(pipe)
        self._wire = wire

    def persistent_load(self, reference: Reference) -> Storage | Folder:
        return self._wire.resolve(reference)
