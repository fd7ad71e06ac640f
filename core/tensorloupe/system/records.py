"""The kind of class for a value of which there is one for every tensor."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, make_dataclass
from itertools import repeat
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True)
def record(*usual: str, eq: bool = True) -> Callable[[type[_T]], type[_T]]:
    """A dataclass that the type checker keeps frozen. Freezing makes it slow to build.

    An object that is given none but the `usual` fields takes no memory for the others.
    """

    def decorate(cls: Any) -> Any:
        if not usual:
            return dataclass(slots=True, eq=eq, unsafe_hash=eq)(cls)
        return _sparse(dataclass(eq=False)(cls), frozenset(usual), eq)

    return decorate


def many(cls: type[_T], count: int, **columns: Iterable[Any]) -> list[_T]:
    """Records from a column for each of their usual fields, in a third of the time."""
    made = list(map(object.__new__, repeat(cls, count)))
    for name in cls.__mro__[1].__slots__:  # type: ignore[attr-defined]
        deque(map(setattr, made, repeat(name), columns[name]), 0)
    return made


def _sparse(cls: Any, usual: frozenset[str], eq: bool) -> type:
    """A class that holds the other fields' defaults itself, and has a subclass with their slots."""
    names = [each.name for each in fields(cls)]
    values, leading = attrgetter(*names), [name in usual for name in names].index(False)
    own = [(f.name, f.type, field(default=f.default)) for f in fields(cls) if f.name in usual]
    head: Any = make_dataclass(cls.__name__, own, slots=True, eq=False)

    def new(kind: type, *given: object, **named: object) -> object:
        is_usual = kind is slim and len(given) <= leading and (not named or named.keys() <= usual)
        return object.__new__(slim if is_usual else full)

    members = {k: v for k, v in vars(cls).items() if k not in (*usual, "__dict__", "__weakref__")}
    members |= {"__new__": new, "__reduce__": lambda self: (slim, values(self))}
    if eq:
        members["__eq__"] = lambda a, b: isinstance(b, slim) and values(a) == values(b)
        members["__hash__"] = lambda self: hash(values(self))
    slim: type = type(cls.__name__, (head,), members | {"__slots__": (), "__init__": head.__init__})
    rest = [name for name in names if name not in usual]
    more = {"__slots__": rest, "__init__": cls.__init__, "__module__": cls.__module__}
    full: type = type(cls.__name__, (slim,), more)
    return slim
