"""Reading no more of `tokenizer.json` than names the tokens. Its merges are most of the file."""

from typing import Any, NotRequired, TypedDict

import msgspec


class _Model(TypedDict):
    vocab: Any


class _Head(TypedDict):
    model: _Model
    added_tokens: NotRequired[Any]
    decoder: NotRequired[Any]


_decode = msgspec.json.Decoder(_Head).decode


def head_of(data: bytes) -> _Head | None:
    """None unless it is just as the tokenizers library writes it: strict JSON in plain UTF-8."""
    try:
        data.decode()  # What is skipped must be UTF-8 too.
        return _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
