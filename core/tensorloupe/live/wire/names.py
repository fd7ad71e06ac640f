"""The names that a process may have."""

import sys
from pathlib import Path

from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error

_LONGEST = 200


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
    source = Source("live", name, "prefix")
    is_read_back = Source.of_process(str(source)) == source
    return 0 < len(name) <= _LONGEST and name.isprintable() and is_read_back
