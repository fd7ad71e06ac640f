"""The values that a process shows to viewers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Entry


class Item(NamedTuple):
    entry: Entry
    """Its `note` reaches the viewer, and so does the reason of an `Unreadable` array."""
    step: int | None = None
    """The step of a copy that nothing writes to. None for live memory, read through the gate."""
    buffer: bool = False
    """Whether a training forward may change that live memory."""
    shard: bool = False
    """Whether other ranks hold the rest of the tensor."""
    cut: bool = False
    """Whether there was room for only some of its values."""


@dataclass(eq=False)
class Catch:
    """A viewer's wish for the copies of one step, which the program need not wait for."""

    part: str
    step: int = 0
    """The earliest that will do."""
    items: Mapping[str, Item] | None = None


def step_of(items: Mapping[str, Item]) -> int:
    """That of the latest copy."""
    return max((item.step or 0 for item in items.values()), default=0)


class Exhibit(ABC):
    """One thread of the server calls it, at any point of a step, and may be told any exception.

    Each call means that a viewer looks at that part now.
    """

    keep_evidence: Callable[[Finding, Mapping[str, Item]], None] | None = None
    """A recorder's, if there is one."""
    catches: tuple[Catch, ...] = ()
    """The server replaces them, and the program fills them."""
    has_dropped_names = False

    @abstractmethod
    def items(self, part: str) -> Mapping[str, Item]:
        """Empty for a part that it does not have, or does not have yet. Reads no values."""

    def item(self, part: str, name: str) -> Item | None:
        """Called for every read, so it should be cheap."""
        return self.items(part).get(name)

    def offer_if_whole(self, part: str) -> None:
        """Unless some copies of the present step are still to come."""
        self.offer(part)

    def offer(self, part: str) -> None:
        """Fills the catches that the part's present copies satisfy."""
        if waiting := [c for c in self.catches if c.part == part and c.items is None]:
            step = step_of(items := dict(self.items(part)))
            for catch in waiting:
                if step >= catch.step:
                    catch.items = items

    def parts(self) -> tuple[str, ...]:
        """Those worth offering now. It is no look, comes from another thread, and never waits."""
        return ("", "gradients", "activations")
