"""The tokens that name an embedding's rows."""

from collections.abc import Sequence
from typing import Any

from tensorloupe.formats import limits
from tensorloupe.formats.documents import parse_json
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.snapshot import Snapshot

_TOKENIZER = "tokenizer.json"
_MAX_TOKENIZER_BYTES = 256 * 1024 * 1024
_MAX_TOKENS = 4 * 1024 * 1024


def read_tokens(snapshot: Snapshot) -> tuple[str, ...]:
    """By id, from GGUF's metadata or `tokenizer.json`; none if there is neither."""
    listed = snapshot.metadata.get("tokenizer.ggml.tokens")
    if isinstance(listed, list):
        return tuple(map(str, listed))
    if (file := snapshot.beside and snapshot.beside(_TOKENIZER)) is None:
        return ()
    try:
        limits.check(file.name, file.size, _MAX_TOKENIZER_BYTES, "bytes")
        # Hooks in Python let other threads run meanwhile; the window would stall without them.
        return _tokens_of(parse_json(file, parse_int=_integer, parse_float=_ignored))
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
    by_id |= {added["id"]: added["content"] for added in document.get("added_tokens") or ()}
    count = min(max(by_id, default=-1) + 1, _MAX_TOKENS)
    return tuple(str(by_id.get(number, "")) for number in range(count))


def _integer(digits: str) -> int:
    return int(digits)


def _ignored(digits: str) -> None:
    return None
