"""A weight's lines along one axis, in equal groups."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

By: TypeAlias = Literal["head", "expert", "channel", "layer"]


class Division(NamedTuple):
    role: str
    axis: int
    starts: Sequence[int]
    """The first line of each head, expert or channel."""
    width: int = 1
    """How many lines each has."""
    first: int | None = 0
    """The number of the first. None if it is one whole tensor that has no number."""

    def key(self, at: int) -> str:
        """The slice that holds one of them, in numpy's syntax."""
        start = self.starts[at]
        return ":, " * self.axis + f"{start}:{start + self.width}"
