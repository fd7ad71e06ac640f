"""Storages that are checked as they are read, even if several processes each read a part."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tensorloupe.storage.base import Storage

_local = threading.local()


class Receipt(NamedTuple):
    """For a range that has been read."""

    start: int
    end: int
    checksum: int


class Checked(Storage):
    """It may pickle as a `Delegate`, whose receipts must be brought back to it."""

    unread: int
    """The bytes that its checksum still waits for."""

    @abstractmethod
    def take(self, receipts: Sequence[Receipt]) -> None:
        """Count these ranges as read. Raises `Error` where reading them here would."""

    @abstractmethod
    def finish(self, check: Callable[[], None]) -> None:
        """Read what nobody has, calling `check` now and then. Raises `Error` if it is damaged."""

    def note_read(self) -> None:
        if (noted := getattr(_local, "noted", None)) is not None:
            noted.add(self)


@contextmanager
def noting(storages: set[Checked]) -> Iterator[None]:
    """Meanwhile, those that the calling thread reads from are added to `storages`."""
    outer, _local.noted = getattr(_local, "noted", None), storages
    try:
        yield
    finally:
        _local.noted = outer


class Delegate(Storage):
    def __init__(self, name: str, size: int) -> None:
        super().__init__(name, size)
        self.report: Callable[[list[Receipt]], object] = lambda receipts: None
        """Called once for each read, with or without receipts."""
