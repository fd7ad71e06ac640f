"""A tokenizer as GGUF or a model's folder describes it, in common terms. Nothing is read early."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any, Literal, TypeAlias

from tensorloupe.anatomy import companions
from tensorloupe.anatomy.companions import is_at_home
from tensorloupe.anatomy.settings.settings import architecture_of
from tensorloupe.anatomy.tokenizer.tokens import Tokens, read_tokenizer, read_tokens, tokens_of
from tensorloupe.formats.gguf.header import whole_list
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Plain, Snapshot

End: TypeAlias = Literal["bos", "eos"]

DEFAULT_TEMPLATE = "default"
_JSON, _CONFIG = "tokenizer.json", "tokenizer_config.json"
_SENTENCEPIECE = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model")
_VOCABULARIES = (_JSON, "vocab.json", "vocab.txt", *_SENTENCEPIECE)
_WHOLE_TYPES = (2, 3, 4)
"""GGUF's unknown, control and user-defined."""
# What llama.cpp takes where the file is silent: by the kind of tokenizer, or its pre-tokenizer.
_ADDS: dict[End, tuple[str, ...]] = {
    "bos": ("llama", "llama3", "llama-v3", "llama-bpe", "falcon3", "pixtral", "lfm2", "tekken"),
    "eos": ("t5",),
}
_IDS = {("llama", "bos"): 1, ("llama", "eos"): 2, ("t5", "eos"): 1}


class UnknownForm(Error):
    """A tokenizer that may well be sound, and that is not read."""


class Tokenizer(ABC):
    """Every member may raise `Error` for a file that cannot be read."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    @property
    @abstractmethod
    def exists(self) -> bool: ...

    @property
    @abstractmethod
    def tokens(self) -> Tokens: ...

    @property
    @abstractmethod
    def whole(self) -> frozenset[int] | None:
        """The ids of the tokens that are picked out of a text before it is split."""

    @property
    @abstractmethod
    def merges(self) -> Sequence[object] | None:
        """None if it works in another way."""

    @property
    @abstractmethod
    def templates(self) -> Mapping[str, str]: ...

    @abstractmethod
    def special(self, end: End) -> str | None: ...

    @abstractmethod
    def adds(self, end: End) -> frozenset[bool]:
        """Whether it adds that token to every text. Both answers, where loaders disagree."""


def tokenizer_of(snapshot: Snapshot) -> Tokenizer | None:
    """None for a loose file: a tokenizer beside it may be any model's."""
    if architecture_of(snapshot):
        return InGguf(snapshot)
    return InFolder(snapshot) if is_at_home(snapshot) else None


def share_a_file(a: Tokenizer, b: Tokenizer) -> bool:
    """Equal bytes spare parsing, which takes longer than comparing a small model."""
    return isinstance(a, InFolder) and isinstance(b, InFolder) and a.stored == b.stored


class InGguf(Tokenizer):
    def value(self, key: str) -> Plain:
        return self.snapshot.metadata.get(f"tokenizer.ggml.{key}")

    @property
    def exists(self) -> bool:
        return bool(self.tokens.stored)

    @property
    def tokens(self) -> Tokens:
        listed = isinstance(self.value("tokens"), list)
        return read_tokens(self.snapshot) if listed else Tokens()

    @cached_property
    def whole(self) -> frozenset[int] | None:
        types = whole_list(self.value("token_type"))
        return frozenset(at for at, it in enumerate(types) if it in _WHOLE_TYPES) if types else None

    @cached_property
    def merges(self) -> Sequence[object] | None:
        return whole_list(self.value("merges")) if self.value("model") == "gpt2" else None

    @property
    def templates(self) -> Mapping[str, str]:
        parts = (
            (key.partition("tokenizer.chat_template"), value)
            for key, value in self.snapshot.metadata.items()
        )
        return {
            name.removeprefix(".") or DEFAULT_TEMPLATE: value
            for (before, found, name), value in parts
            if found and not before and isinstance(value, str)
        }

    def number(self, end: str) -> int | None:
        number = self.value(f"{end}_token_id")
        return number if isinstance(number, int) else _IDS.get((str(self.value("model")), end))

    def special(self, end: str) -> str | None:
        if (number := self.number(end)) is None:
            return None
        tokens = self.tokens.stored
        return str(tokens[number]) if 0 <= number < len(tokens) else f"token {number:,}"

    def adds(self, end: End) -> frozenset[bool]:
        kind, flag = self.value("model"), self.value(f"add_{end}_token")
        if kind == "bert":  # llama.cpp puts [CLS] and [SEP] around a text, whatever the flags say.
            return frozenset({True})
        usual = (self.value("pre") if kind == "gpt2" else kind) in _ADDS[end]
        return frozenset({flag if isinstance(flag, bool) else usual})


class InFolder(Tokenizer):
    @cached_property
    def _file(self) -> str:
        beside = self.snapshot.beside
        for name in _VOCABULARIES:
            if file := beside and beside(name):
                with closing(file):
                    return name
        return ""

    @cached_property
    def config(self) -> Mapping[str, Any]:
        return companions.json_beside(self.snapshot, _CONFIG)

    @cached_property
    def stored(self) -> object:
        """All that the vocabulary and the way of splitting come from."""
        names = [self._file, *["merges.txt"] * (self._file == "vocab.json")]
        return [companions.bytes_beside(self.snapshot, name) for name in names], self._added

    @cached_property
    def document(self) -> Mapping[str, Any]:
        """`tokenizer.json`, or as much of one as the older files tell."""
        if self._file == _JSON:
            return read_tokenizer(self.snapshot) or {}
        if self._file == "vocab.txt":
            lines = companions.lines_beside(self.snapshot, self._file)
            return {"model": {"vocab": [[line] for line in lines]}}
        if self._file == "vocab.json":
            lines = companions.lines_beside(self.snapshot, "merges.txt")
            merges = [line for line in lines if line and not line.startswith("#version")]
            vocabulary = companions.json_beside(self.snapshot, self._file)
            return {"model": {"vocab": vocabulary, "merges": merges or None}}
        where = f"{self._file} in {self.snapshot.name}"
        raise UnknownForm(f"The vocabulary of {where} is SentencePiece's, which is not read.")

    @cached_property
    def _added(self) -> dict[int, str]:
        with self.understood():
            if listed := self.config.get("added_tokens_decoder"):
                return {int(number): str(token["content"]) for number, token in listed.items()}
            older = {} if self._file == _JSON else self._json("added_tokens.json")
            return {int(number): token for token, number in older.items()}

    @property
    def exists(self) -> bool:
        return bool(self._file)

    @cached_property
    def tokens(self) -> Tokens:
        with self.understood():
            return tokens_of(self.document, self._added)

    @cached_property
    def whole(self) -> frozenset[int] | None:
        with self.understood():
            added = self.document.get("added_tokens")
            return added and frozenset({*(token["id"] for token in added), *self._added})

    @cached_property
    def controls(self) -> frozenset[int]:
        with self.understood():
            added = self.document.get("added_tokens") or ()
            return frozenset(token["id"] for token in added if token.get("special"))

    @cached_property
    def merges(self) -> Sequence[object] | None:
        with self.understood():
            if (listed := self.document["model"].get("merges")) is None:
                return None
            # GGUF has one string for each, so a space within a part is spelled as a byte.
            return [
                each if isinstance(each, str) else " ".join([p.replace(" ", "Ġ") for p in each])
                for each in listed
            ]

    @cached_property
    def templates(self) -> Mapping[str, str]:
        with self.understood():
            given = self.config.get("chat_template")
            given = given or self._json("chat_template.json").get("chat_template") or []
            if isinstance(given, str):
                given = [{"name": DEFAULT_TEMPLATE, "template": given}]
            named = {str(each["name"]): str(each["template"]) for each in given}
        own = self.template_file("chat_template.jinja")
        return named | {DEFAULT_TEMPLATE: own} if own else named

    def template_file(self, name: str) -> str:
        return "\n".join(companions.lines_beside(self.snapshot, name))

    def special(self, end: End) -> str | None:
        key = f"{end}_token"
        token = self.config.get(key) or self._json("special_tokens_map.json").get(key)
        token = token.get("content") if isinstance(token, dict) else token
        return token if isinstance(token, str) else None

    @cached_property
    def generation(self) -> Mapping[str, Any]:
        """Where this file is there, transformers takes nothing of it from the config."""
        return self._json("generation_config.json")

    @cached_property
    def scores(self) -> Sequence[float] | None:
        """Of a Unigram model."""
        with self.understood():
            model = self.document["model"]
            is_scored = self._file == _JSON and isinstance(model["vocab"], list)
            return [float(score) for _, score in model["vocab"]] if is_scored else None

    @cached_property
    def stops(self) -> frozenset[int]:
        """The ids at which `generate` ends an answer."""
        metadata = self.snapshot.metadata
        given = metadata.get("config.eos_token_id")
        if given is None:
            given = metadata.get("config.text_config.eos_token_id")
        if self.generation:
            given = self.generation.get("eos_token_id")
        listed = given if isinstance(given, list) else [given]
        return frozenset(number for number in listed if isinstance(number, int))

    def adds(self, end: End) -> frozenset[bool]:
        flag = self.config.get(f"add_{end}_token")
        answers = {flag} if isinstance(flag, bool) else set()
        if self._file != _JSON:
            return frozenset(answers or {False, True})
        with self.understood():
            steps = steps_of(self.document.get("post_processor"))
            return frozenset({*answers, any(_step_adds(step, end) for step in steps)})

    def _json(self, name: str) -> Mapping[str, Any]:
        return companions.json_beside(self.snapshot, name)

    @contextmanager
    def understood(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, AttributeError, ValueError):
            name = self.snapshot.name
            raise UnknownForm(f"The tokenizer of {name} is not in a form that is known.") from None


def steps_of(part: Any) -> list[Any]:
    """A normalizer, pre-tokenizer or post-processor of `tokenizer.json`, its sequences undone."""
    if not part:
        return []
    if part["type"] != "Sequence":
        return [part]
    inner = part.get("normalizers") or part.get("pretokenizers") or part.get("processors") or ()
    return [step for each in inner for step in steps_of(each)]


def _step_adds(step: Any, end: End) -> bool:
    if step["type"] == "TemplateProcessing":
        return "SpecialToken" in step["single"][0 if end == "bos" else -1]
    return step["type"] in ("BertProcessing", "RobertaProcessing")
