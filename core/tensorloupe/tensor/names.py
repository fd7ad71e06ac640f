"""Tensor names: their parts, their natural order, and matching them."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from fnmatch import translate
from itertools import islice

SEPARATORS = "./"

_SEPARATOR = re.compile(r"[./]")
_DIGITS = re.compile(r"[0-9]+")


def split_name(name: str, most_splits: int = 0) -> list[str]:
    return _SEPARATOR.split(name, maxsplit=most_splits)


def natural_key(text: str) -> str:
    """A key under which 2 sorts before 10, and case comes second to spelling."""
    return _DIGITS.sub(_with_length, text.casefold())


def _with_length(digits: re.Match[str]) -> str:
    number = digits[0].lstrip("0")
    return f"0{chr(min(len(number), 0xFF) + 2)}{number}"


def glob_matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Whether a name is one of the patterns or matches one as a shell glob."""
    literal = frozenset(patterns)
    match = re.compile("|".join(map(translate, literal))).match
    return lambda name: name in literal or match(name) is not None


def no_such_name(source: str, name: str, names: Iterable[str]) -> str:
    near = nearest_name(str(name), names)
    return f"{source} has no tensor named {name!r}." + (f" Did you mean {near!r}?" if near else "")


def nearest_name(name: str, names: Iterable[str]) -> str | None:
    """The name that a mistyped or shortened one most likely meant."""
    candidates = list(islice(names, 5000))
    longer = (known for known in candidates if name and name in known)
    return next(longer, None) or next(iter(get_close_matches(name, candidates, 1, 0.75)), None)
