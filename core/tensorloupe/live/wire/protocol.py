"""The messages between a viewer and a process.

A request is two frames: the token, and a JSON object with `version` and `ask`. A reply is two
frames too: a JSON object with `version`, and raw bytes, which may be none.
"""

import json
from typing import Any, TypeAlias

VERSION = 1
HOST = "127.0.0.1"

REQUEST_BYTES = 64 * 1024
REPLY_BYTES = 64 * 1024 * 1024
"""For each frame."""
READ_BYTES = 4 * 1024 * 1024
"""Of values in one reply."""

LEASE = 5.0
"""Seconds after a viewer's last word at which a trainer that it holds goes on."""
LONGEST_HOLD = 300.0
"""Well inside the ten minutes after which NCCL gives up on a rank."""

Message: TypeAlias = dict[str, Any]


def encode(message: Message) -> bytes:
    return json.dumps({"version": VERSION, **message}, separators=(",", ":")).encode()


def decode(frame: bytes) -> Message:
    """Raises `ValueError` for anything but a JSON object."""
    try:
        message = json.loads(frame)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(message, dict):
        raise ValueError("it is not a JSON object")
    return message


def field(message: Message, key: str, *kinds: type) -> Any:
    """Raises `ValueError` unless the value has exactly one of these types. Absent is None."""
    if type(value := message.get(key)) not in kinds:
        raise ValueError(f"its {key} is missing or of the wrong type")
    return value
