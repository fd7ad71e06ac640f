"""Regular expressions from an adapter's config. One from a file could take for ever to match."""

import re
from functools import lru_cache

_MOST_REPEATS, _MOST_CHOICES, _MOST_GROUPS = 4, 6, 10
_LONGEST_PATTERN, _LONGEST_NAME = 600, 200
_DIGITS = re.compile(r"(\\d|\[(\\d|0-9)\])([*+]|\{[\d,]+\})")
_REPEAT = re.compile(r"[*+{]")
_OPTIONAL = re.compile(r"(?<![(*+}])\?")
_REPEATED_GROUP = re.compile(r"\)[*+{]")


def matches(pattern: str, name: str, *, as_ending: bool = False) -> bool | None:
    """Whether it matches the whole name, or its last parts. None if that is not safe to ask."""
    compiled = _compiled(pattern, as_ending)
    if compiled is None or len(name) > _LONGEST_NAME:
        return None
    return compiled.fullmatch(name) is not None


@lru_cache(maxsize=4096)
def _compiled(pattern: str, as_ending: bool) -> re.Pattern[str] | None:
    rest, numbers = _DIGITS.subn("0", pattern)
    if (
        len(pattern) > _LONGEST_PATTERN
        or len(_REPEAT.findall(rest)) + as_ending > _MOST_REPEATS
        or len(_OPTIONAL.findall(rest)) + numbers > _MOST_CHOICES
        or rest.count("(") > _MOST_GROUPS
        or _REPEATED_GROUP.search(rest)
    ):
        return None
    try:
        return re.compile(rf"(.*\.)?({pattern})" if as_ending else pattern)
    except (re.error, OverflowError):
        return None
