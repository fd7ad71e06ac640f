"""Storages that are checked as they are read, even if several processes each read a part."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorloupe.tensor.storage import Storage


class Receipt(NamedTuple):
    """For a range that has been read."""

    start: int
    end: int
    checksum: int


class Checked(Storage):
    """It pickles as a `Delegate`, whose receipts must be brought back to it."""

    @abstractmethod
    def take(self, receipts: Sequence[Receipt]) -> None:
        """Count these ranges as read. Raises `Error` where reading them here would."""


class Delegate(Storage):
    def __init__(self, name: str, size: int) -> None:
        super().__init__(name, size)
        self.report: Callable[[list[Receipt]], object] = lambda receipts: None
        """Called once for each read, with or without receipts."""
