"""The names of processes, and the sources that they make: `live:NAME[/PART][::PREFIX]`."""

import os
import sys
from pathlib import Path
from typing import NamedTuple, TypeGuard

from tensorloupe.live.process.exhibit import PARTS
from tensorloupe.system.errors import Error

SCHEME = "live:"
_LONGEST = 200


class LiveSource(NamedTuple):
    name: str
    part: str = ""
    prefix: str = ""

    def __str__(self) -> str:
        part, prefix = self.part and f"/{self.part}", self.prefix and f"::{self.prefix}"
        return f"{SCHEME}{self.name}{part}{prefix}"


def is_live(source: object) -> TypeGuard[str]:
    """A path that exists is never taken for a process."""
    if not (isinstance(source, str) and source.startswith(SCHEME)):
        return False
    return not os.path.lexists(source.partition("::")[0])


def parse(source: str) -> LiveSource:
    rest, _, prefix = source.removeprefix(SCHEME).partition("::")
    name, slash, part = rest.rpartition("/")
    return (
        LiveSource(name, part, prefix) if slash and part in PARTS else LiveSource(rest, "", prefix)
    )


def checked_name(name: object) -> str:
    if name is None:
        script = Path(sys.argv[0] if sys.argv else "")
        stem = script.parent.name if script.stem == "__main__" else script.stem
        return stem if _is_name(stem) and not stem.startswith("-") else "python"
    if not (isinstance(name, str) and _is_name(name)):
        raise Error(
            f"{name!r} cannot name a process. A name is 1 to {_LONGEST} printable characters, "
            "has no '::', and does not end in ':', '/' or a part such as '/gradients'."
        )
    return name


def _is_name(name: str) -> bool:
    source = LiveSource(name, "", "prefix")
    return 0 < len(name) <= _LONGEST and name.isprintable() and parse(str(source)) == source
