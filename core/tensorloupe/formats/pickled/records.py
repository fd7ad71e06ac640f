"""What a pickle's objects become, beside numbers, strings, bytes, lists and tuples."""

from dataclasses import dataclass, field
from typing import Any, Final

DICT: Final = "builtins.dict"
PERSISTENT: Final = "<persistent>"
"""The name of a record whose one argument refers to data outside the pickle."""
ITSELF: Final = object()
"""A key that adds no step to a name."""


@dataclass(frozen=True, slots=True)
class Global:
    """A class, function or constant, by its dotted name."""

    name: str


@dataclass(slots=True, eq=False, repr=False)
class Record:
    """What would have come of calling `name` with `args`, and of filling in the result.

    A dict is one too, so that a key from the file is never hashed: that can take for ever.
    """

    name: str
    args: tuple[Any, ...] = ()
    state: Any = None
    items: list[Any] = field(default_factory=list)
    pairs: list[tuple[Any, Any]] = field(default_factory=list)

    def named(self) -> dict[str, Any]:
        """The pairs whose keys are strings."""
        return {key: value for key, value in self.pairs if isinstance(key, str)}


@dataclass(slots=True)
class Mentions:
    """What pickles refer to anywhere, even in an object that they build and then drop."""

    names: set[str] = field(default_factory=set)
    references: list[Any] = field(default_factory=list)
    """The persistent ids."""


def is_record(value: object, name: str) -> bool:
    return isinstance(value, Record) and value.name == name
