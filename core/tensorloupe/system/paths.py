"""Local paths as users give them."""

import os
from pathlib import Path

from tensorloupe.system.errors import Error


def path_of(given: object) -> Path:
    """With `~` for the home folder. Raises `Error` for what cannot be a path."""
    if not isinstance(given, str | os.PathLike) or "\0" in (path := os.fsdecode(given)):
        raise Error(f"{given!r} is not a path.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises for "~name")
