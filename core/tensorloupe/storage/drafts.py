"""The hidden `.part` files in which outputs take shape, and which a killed process leaves behind.

A draft's name says who writes it. A lock would not do: some shared file systems keep locks to one
machine, and others enforce them against the writer itself.
"""

import os
import platform
import re
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

_NAME_LENGTH = 32
_DRAFT = re.compile(r"(?s)\..*\.tensorloupe-([0-9a-f]{8})-([0-9]{1,9})-[0-9a-f]{8}\.part")
_ABANDONED_SECONDS = 24 * 3600
"""Without a write, for a draft whose process cannot be asked after."""


def draft_for(path: Path) -> Path:
    writer = f"tensorloupe-{_machine()}-{os.getpid()}"
    return path.parent / f".{path.name[:_NAME_LENGTH]}.{writer}-{secrets.token_hex(4)}.part"


def clear_abandoned(path: Path, spared: Sequence[Path]) -> None:
    """Delete the drafts beside `path` that nobody is writing any more."""
    # Such a name does not say that it is ours, so it is taken only for this very output.
    unsigned = re.compile(rf"\.{re.escape(path.name[:_NAME_LENGTH])}\.[0-9a-f]{{8}}\.part")
    with suppress(OSError), os.scandir(path.parent) as items:
        for item in items:
            with suppress(OSError):
                is_left = unsigned.fullmatch(item.name) or _is_abandoned(item)
                if is_left and not any(file.samefile(item.path) for file in spared):
                    Path(item).unlink()


def _is_abandoned(item: os.DirEntry[str]) -> bool:
    if not (draft := _DRAFT.fullmatch(item.name)):
        return False
    if draft[1] == _machine() and _has_ended(int(draft[2])):
        return True
    return time.time() - item.stat().st_mtime > _ABANDONED_SECONDS


def _has_ended(process: int) -> bool:
    try:
        if os.name == "posix":  # On Windows, this very call would end it.
            os.kill(process, 0)
    except ProcessLookupError:
        return True
    return False


def _machine() -> str:
    """Equal for processes that know each other by number, as those of two containers do not."""
    space = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return sha256(os.fsencode(platform.node() + space)).hexdigest()[:8]
