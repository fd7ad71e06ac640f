"""The tokens that name an embedding's rows."""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import closing, suppress
from itertools import count
from operator import eq
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tensorloupe.anatomy.companions import MOST_BYTES
from tensorloupe.formats.common import limits
from tensorloupe.formats.common.documents import parse_json
from tensorloupe.storage.base import BytesStorage, Storage
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import Disconnected, Error
from tensorloupe.tensor.snapshot import Snapshot

_T = TypeVar("_T")

_TOKENIZER = "tokenizer.json"
_MAX_TOKENS = 4 * 1024 * 1024

# Byte-level BPE writes a visible Latin-1 byte as itself, and the others as U+0100 onwards.
_VISIBLE = (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100))
_BYTE_OF = dict(enumerate((byte for byte in range(0x100) if byte not in _VISIBLE), 0x100))


class Tokens(NamedTuple):
    """A vocabulary as it is stored. Spelling all of it takes longer than reading it."""

    stored: Sequence[object] = ()
    byte_level: bool = False
    added: Container[int] = ()
    """The ids of those that are text already."""

    def spelled(self, number: int) -> str:
        """Text to read: ▁ stands for a space, and a byte that is part of a character is escaped."""
        token = str(self.stored[number])
        if self.byte_level and number not in self.added:
            with suppress(UnicodeEncodeError):  # GGUF does not tell the added ones.
                raw = token.translate(_BYTE_OF).encode("latin-1")
                token = raw.decode(errors="backslashreplace")
        return token.replace(" ", "▁")

    def all_spelled(self) -> tuple[str, ...]:
        return tuple(map(self.spelled, range(len(self.stored))))


def vocabulary_of(
    snapshots: Sequence[Snapshot], troubles: list[str] | None = None, enough: int | None = None
) -> Tokens:
    """The longest that can be read. Of equals the last, since tuning names reserved tokens.

    A tokenizer that cannot be read adds its sentence to `troubles`. One of `enough` tokens spares
    reading those before it.
    """
    longest = Tokens()
    for snapshot in reversed(snapshots):
        try:
            longest = max(longest, read_tokens(snapshot), key=lambda tokens: len(tokens.stored))
        except Disconnected:
            raise
        except Error as error:  # The rows keep their numbers; the weights are what was asked for.
            if troubles is not None:
                troubles.insert(0, str(error))
        if len(longest.stored) == enough:
            break
    return longest


def read_tokens(snapshot: Snapshot) -> Tokens:
    """By id, from GGUF's metadata or `tokenizer.json`; none if there is neither."""
    listed = snapshot.metadata.get("tokenizer.ggml.tokens")
    if isinstance(listed, list):
        return Tokens(listed, snapshot.metadata.get("tokenizer.ggml.model") == "gpt2")
    if (document := _beside(snapshot, _head)) is None:
        return Tokens()
    try:
        return tokens_of(document, {})
    except (LookupError, TypeError, AttributeError):
        where = f"Beside {snapshot.name}, {_TOKENIZER}"
        raise Error(f"{where} is not a tokenizer whose tokens can be read.") from None


def tokens_in(path: Path) -> Tokens:
    """Of a `tokenizer.json` under any name."""
    with closing(FileStorage(path)) as file:
        document = _head(file)
    try:
        return tokens_of(document, {})
    except (LookupError, TypeError, AttributeError):
        raise Error(f"{path} is not a tokenizer whose tokens can be read.") from None


def read_tokenizer(snapshot: Snapshot) -> dict[str, Any] | None:
    """`tokenizer.json`."""
    return _beside(snapshot, _document)


def _beside(snapshot: Snapshot, read: Callable[[Storage], _T]) -> _T | None:
    if (file := snapshot.beside and snapshot.beside(_TOKENIZER)) is None:
        return None
    with closing(file):
        return read(file)


def _document(file: Storage) -> dict[str, Any]:
    limits.check(file.name, file.size, MOST_BYTES, "bytes")
    # Hooks in Python let other threads run meanwhile; the window would stall without them.
    document = parse_json(file, parse_int=_integer, parse_float=_real, parse_constant=str)
    if not isinstance(document, dict):
        raise Error(f"{file.name} is not a tokenizer whose tokens can be read.")
    return document


def _head(file: Storage) -> Mapping[str, object]:
    from tensorloupe.anatomy.tokenizer.head import head_of

    limits.check(file.name, file.size, MOST_BYTES, "bytes")
    data = file.read(0, file.size)
    return head_of(data) or _document(BytesStorage(file.name, data))


def fits(tokens: Sequence[object], length: int) -> bool:
    """Whether an axis of this length is the vocabulary, maybe padded or without added tokens."""
    return bool(tokens) and 0.98 * len(tokens) <= length <= 1.02 * len(tokens) + min(
        len(tokens), 128
    )


def tokens_of(document: Any, more: Mapping[int, str]) -> Tokens:
    """`more` are the added tokens that other files name."""
    vocabulary = document["model"]["vocab"]
    added = {token["id"]: token["content"] for token in document.get("added_tokens") or ()}
    added |= more
    others = added
    if not isinstance(vocabulary, dict):  # Unigram lists pairs of a token and its score.
        tokens = [item[0] for item in vocabulary]
    elif all(map(eq, vocabulary.values(), count())):
        tokens = list(vocabulary)
    else:
        tokens, others = [], dict(zip(vocabulary.values(), vocabulary, strict=True)) | added
    size = min(max(len(tokens), max(others, default=-1) + 1), _MAX_TOKENS)
    tokens = tokens[:size] + [""] * (size - len(tokens))
    for number, token in others.items():
        if 0 <= number < size:
            tokens[number] = token
    decoder = document.get("decoder") or {}
    byte_level = any(step.get("type") == "ByteLevel" for step in decoder.get("decoders", [decoder]))
    return Tokens(tokens, byte_level, added)


def _integer(digits: str) -> int:
    return int(digits)


def _real(written: str) -> float:
    return float(written)
