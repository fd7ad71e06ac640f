"""The kind of class for a value of which there is one for every tensor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True)
def record(*, eq: bool = True) -> Callable[[type[_T]], type[_T]]:
    """A dataclass that the type checker keeps frozen. Freezing makes it slow to build."""
    return dataclass(slots=True, eq=eq, unsafe_hash=eq)
