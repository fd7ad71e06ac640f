"""The messages between a viewer and a process.

A request is two frames: the token, and a JSON object with `ask`. A reply is two frames too: a JSON
object, and raw bytes, which may be none. Both objects hold the protocol's `version` and the
sender's `release`. That much never changes, so that any two releases can name each other.
"""

import json
from typing import Any, TypeAlias

from tensorloupe import __version__

VERSION = 1
"""A field or a request may be added without a new one."""
HOST = "127.0.0.1"

REQUEST_BYTES = 64 * 1024
REPLY_BYTES = 64 * 1024 * 1024
"""For each frame."""
READ_BYTES = 4 * 1024 * 1024
"""Of values in one reply."""

LEASE = 5.0
"""Seconds after a viewer's last word at which a trainer that it holds goes on."""

Message: TypeAlias = dict[str, Any]


def encode(message: Message) -> bytes:
    sealed = {"version": VERSION, "release": __version__, **message}
    return json.dumps(sealed, separators=(",", ":")).encode()


def mismatch(sender: str, message: Message) -> str:
    """Why a message of another version cannot be read."""
    return (
        f"{sender} runs tensorloupe {message.get('release')}, with version "
        f"{message.get('version')} of the live protocol, and this is tensorloupe {__version__}, "
        f"with version {VERSION}. Install the same release on both sides."
    )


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
