"""The values that a process shows to viewers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Entry

PARTS = ("", "gradients", "activations", "evidence", "inspected")
"""The first is the model itself. The last is what was given to `inspect_tensor`."""


class Item(NamedTuple):
    entry: Entry
    """Its `note` reaches the viewer, and so does the reason of an `Unreadable` array."""
    step: int | None = None
    """The step of a copy that nothing writes to. None for live memory, read through the gate."""
    buffer: bool = False
    """Whether a training forward may change that live memory."""


class Exhibit(ABC):
    """One thread of the server calls it, at any point of a step, and may be told any exception.

    Each call means that a viewer looks at that part now.
    """

    keep_evidence: Callable[[Finding, Mapping[str, Item]], None] | None = None
    """A recorder's, if there is one."""

    @abstractmethod
    def items(self, part: str) -> Mapping[str, Item]:
        """Empty for a part that it does not have, or does not have yet. Reads no values."""

    def item(self, part: str, name: str) -> Item | None:
        """Called for every read, so it should be cheap."""
        return self.items(part).get(name)

    def parts(self) -> tuple[str, ...]:
        """Those worth offering now. It is no look, comes from another thread, and never waits."""
        return ("", "gradients", "activations")
