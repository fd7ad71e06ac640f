"""The numbers in a name, and the parts by which tensors are related: pattern, layer and module."""

import re
import sys
from functools import lru_cache

from tensorloupe.tensor.names import natural_key, split_name

NORM_PARTS = (
    ("weight", "gamma", "scale"),
    ("bias", "beta"),
    ("running_mean", "moving_mean"),
    ("running_var", "moving_variance"),
)

_KERAS_NORM = re.compile(r"normalization(?:_[0-9]+)?/vars/([0-3])$")
# These two look back only from a digit, to which the search can then skip.
NUMBER = re.compile(r"([0-9](?<![0-9:].)[0-9]*)(?=[./_]|$)")
"""One that ends a word, and may count something. TensorFlow's `:0` does not."""
_COUNTER = re.compile(r"([0-9](?<![^./].)[0-9]{0,8})(?![^./])")


def split_at_counters(name: str) -> list[str]:
    """Text and numbers by turns, cut at each number that is a whole part: `h.3.`, and not `fc3`."""
    return _COUNTER.split(name)


@lru_cache(maxsize=1 << 16)
def pattern_of(name: str) -> str:
    """With `#` for each number: what a tensor shares with its like in the other layers."""
    return sys.intern(NUMBER.sub("#", name))


def numbers_of(name: str) -> list[str]:
    return NUMBER.findall(name)


def with_numbers(name: str, numbers: list[str]) -> str:
    """`name` with its numbers replaced, in order, by as many others."""
    remaining = iter(numbers)
    return NUMBER.sub(lambda _: next(remaining), name)


def layer_of(name: str) -> str:
    """Up to its first number; nothing if it has none."""
    number = NUMBER.search(name)
    return name[: number.end()] if number else ""


def leaf_of(name: str) -> str:
    return name.rpartition(".")[2].rpartition("/")[2]


def module_of(name: str) -> str:
    return name[: max(name.rfind("."), name.rfind("/"), 0)]


def norm_slot_of(name: str) -> int:
    """Which of `NORM_PARTS` it would be in a norm, or -1."""
    if keras := _KERAS_NORM.search(name):
        return int(keras[1])
    return next((at for at, leaves in enumerate(NORM_PARTS) if leaf_of(name) in leaves), -1)


def place_of(name: str) -> tuple[object, ...]:
    """A key to sort by, in which a norm's parts come in one order however they are called."""
    *module, leaf = split_name(name)
    return [natural_key(part) for part in module], norm_slot_of(name), natural_key(leaf)
