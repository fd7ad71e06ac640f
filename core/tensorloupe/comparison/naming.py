"""The parts of a name by which tensors are related: its role, its layer and its module."""

import re
from functools import lru_cache

from tensorloupe.tensor.names import split_name

_NUMBER = re.compile(r"[0-9]+(?=[./_]|$)")


@lru_cache(maxsize=1 << 16)
def role_of(name: str) -> str:
    """With `#` for each number: what a tensor shares with its like in the other layers."""
    return _NUMBER.sub("#", name)


def numbers_of(name: str) -> list[str]:
    return _NUMBER.findall(name)


def with_numbers(name: str, numbers: list[str]) -> str:
    """`name` with its numbers replaced, in order, by as many others."""
    remaining = iter(numbers)
    return _NUMBER.sub(lambda _: next(remaining), name)


def layer_of(name: str) -> str:
    """Up to its first number; nothing if it has none."""
    number = _NUMBER.search(name)
    return name[: number.end()] if number else ""


def leaf_of(name: str) -> str:
    return split_name(name)[-1]


def module_of(name: str) -> str:
    return name[: max(len(name) - len(leaf_of(name)) - 1, 0)]
