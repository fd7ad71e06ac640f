"""The tokens that name an embedding's rows."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tensorloupe.formats import limits
from tensorloupe.formats.documents import parse_json
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.snapshot import Snapshot

_TOKENIZER = "tokenizer.json"
_MAX_TOKENIZER_BYTES = 256 * 1024 * 1024
_MAX_TOKENS = 4 * 1024 * 1024

# Byte-level BPE writes a visible Latin-1 byte as itself, and the others as U+0100 onwards.
_VISIBLE = (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100))
_BYTE_OF = dict(enumerate((byte for byte in range(0x100) if byte not in _VISIBLE), 0x100))


def vocabulary_of(
    snapshots: Sequence[Snapshot], troubles: list[str] | None = None
) -> tuple[str, ...]:
    """The longest that can be read. Of equals the last, since tuning names reserved tokens.

    A tokenizer that cannot be read adds its sentence to `troubles`.
    """
    longest: tuple[str, ...] = ()
    for snapshot in snapshots:
        try:
            longest = max(read_tokens(snapshot), longest, key=len)
        except Error as error:  # The rows keep their numbers; the weights are what was asked for.
            if troubles is not None:
                troubles.append(str(error))
    return longest


def read_tokens(snapshot: Snapshot) -> tuple[str, ...]:
    """By id, from GGUF's metadata or `tokenizer.json`; none if there is neither.

    They are text to read, in which ▁ stands for a space.
    """
    listed = snapshot.metadata.get("tokenizer.ggml.tokens")
    if isinstance(listed, list):
        byte_level = snapshot.metadata.get("tokenizer.ggml.model") == "gpt2"
        return tuple(_readable(str(token), byte_level) for token in listed)
    if (file := snapshot.beside and snapshot.beside(_TOKENIZER)) is None:
        return ()
    try:
        limits.check(file.name, file.size, _MAX_TOKENIZER_BYTES, "bytes")
        # Hooks in Python let other threads run meanwhile; the window would stall without them.
        document = parse_json(
            file, parse_int=_integer, parse_float=_ignored, parse_constant=_ignored
        )
        return _tokens_of(document)
    except (LookupError, TypeError, AttributeError):
        raise Error(f"{file.name} is not a tokenizer whose tokens can be read.") from None
    finally:
        file.close()


def fits(tokens: Sequence[str], length: int) -> bool:
    """Whether an axis of this length is the vocabulary, maybe padded or without added tokens."""
    return bool(tokens) and 0.98 * len(tokens) <= length <= 1.02 * len(tokens) + min(
        len(tokens), 128
    )


def _tokens_of(document: Any) -> tuple[str, ...]:
    vocabulary = document["model"]["vocab"]
    if isinstance(vocabulary, dict):
        by_id = {number: token for token, number in vocabulary.items()}
    else:  # Unigram lists pairs of a token and its score.
        by_id = {number: item[0] for number, item in enumerate(vocabulary)}
    added = {token["id"]: token["content"] for token in document.get("added_tokens") or ()}
    by_id |= added
    count = min(max(by_id, default=-1) + 1, _MAX_TOKENS)
    decoder = document.get("decoder") or {}
    byte_level = any(step.get("type") == "ByteLevel" for step in decoder.get("decoders", [decoder]))
    return tuple(
        _readable(str(by_id.get(number, "")), byte_level and number not in added)
        for number in range(count)
    )


def _readable(token: str, byte_level: bool) -> str:
    """A byte that is only part of a character is spelled out."""
    if byte_level:
        with suppress(UnicodeEncodeError):  # GGUF lists added tokens, which are text already.
            token = token.translate(_BYTE_OF).encode("latin-1").decode(errors="backslashreplace")
    return token.replace(" ", "▁")


def _integer(digits: str) -> int:
    return int(digits)


def _ignored(digits: str) -> None:
    return None
