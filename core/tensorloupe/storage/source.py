"""What a user names to be opened: a path, a URL, `BASE+ADAPTER`, `ollama:NAME` or `live:NAME`,
with any `::PREFIX`."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from tensorloupe.storage.urls import is_url, shown, split_url
from tensorloupe.system.errors import Error
from tensorloupe.system.paths import path_of

Kind = Literal["path", "url", "live", "memory", "merged", "ollama"]

PARTS = ("", "gradients", "activations", "evidence", "inspected")
"""Of a process. The first is the model itself. The last is what was given to `inspect_tensor`."""

_LIVE = "live:"
_OLLAMA = "ollama:"
_FILE = "file://"
_MARK = "::"
_PLUS = "+"
_MOST_PLUSES = 16


@dataclass(frozen=True, slots=True, repr=False)
class Source:
    """`str` and `repr` leave out a URL's login and query, so either is safe in a message."""

    kind: Kind
    address: str
    """The path with `~` expanded, the URL with its secrets, or the name of a process or of
    tensors in memory."""
    prefix: str = ""
    """The subtree to take."""
    part: str = ""
    """One of a process's `PARTS`."""
    tensors: object = field(default=None, compare=False)
    """What lies in memory."""
    merged: tuple["Source", ...] = ()
    """The base and the adapter. The address is then theirs, without any secrets."""
    _identity: int = 0
    """Tells tensors in memory apart, which are not to be compared by their values."""
    _typed: str = field(default="", compare=False)
    """A path as the user wrote it, for messages."""

    @classmethod
    def of(cls, given: object) -> "Source":
        """Never fails: what is wrong with a source is told when it is opened.

        Only a string can be a URL or a process, and a path that exists is never a process.
        """
        if isinstance(given, Source):
            return given
        if not isinstance(given, str | os.PathLike):
            return cls.in_memory(given)
        if found := cls._of_sum(os.fsdecode(given)):
            return found
        if is_url(given):
            return cls("url", *split_url(given))
        is_named_live = isinstance(given, str) and given.startswith(_LIVE)
        text = os.fsdecode(given)
        if is_named_live and not os.path.lexists(text.partition(_MARK)[0]):
            return cls.of_process(text)
        if isinstance(given, str) and text.startswith(_OLLAMA) and not _exists(text):
            name, _, prefix = text.removeprefix(_OLLAMA).partition(_MARK)
            return cls("ollama", name, prefix)
        return cls("path", *_split_path(text), _typed=text)

    @classmethod
    def _of_sum(cls, text: str) -> "Source | None":
        """`BASE+ADAPTER`, unless a file has that very name. Either name may have pluses too."""
        if not 0 < text.count(_PLUS) <= _MOST_PLUSES or text.startswith(_LIVE) or _exists(text):
            return None
        pieces = text.split(_PLUS)
        cuts = [(_PLUS.join(pieces[:at]), _PLUS.join(pieces[at:])) for at in range(1, len(pieces))]
        # A plus is common in a URL, so there the adapter must be sure.
        sure = [(x, y) for x, y in cuts if x and (is_url(y) or _exists(y))]
        likely = [(x, y) for x, y in cuts if y and _exists(x)]
        found = [cut for cut in sure if cut in likely] or sure[-1:] or likely[-1:]
        if not found:
            return None
        return cls.of(found[0][0]).plus(cls.of(found[0][1]))

    @classmethod
    def of_process(cls, text: str) -> Self:
        """`[live:]NAME[/PART][::PREFIX]`, whatever files there are."""
        rest, _, prefix = text.removeprefix(_LIVE).partition(_MARK)
        name, slash, part = rest.rpartition("/")
        if slash and part in PARTS:
            return cls("live", name, prefix, part)
        return cls("live", rest, prefix)

    @classmethod
    def in_memory(cls, tensors: object, name: str = "tensors in memory") -> Self:
        return cls("memory", name, tensors=tensors, _identity=id(tensors))

    @property
    def is_url(self) -> bool:
        return self.kind == "url"

    @property
    def is_live(self) -> bool:
        return self.kind == "live"

    @property
    def path(self) -> Path:
        """Of a local source. Raises `Error` for text that cannot be a path."""
        if not self.address:
            raise Error("The path of the source is empty.")
        return path_of(self.address)

    @property
    def process(self) -> str:
        """Of a live source: its name, with any part."""
        return self.address + (self.part and f"/{self.part}")

    @property
    def place(self) -> str:
        """Where it is, without its prefix or its secrets."""
        if self.is_live:
            return _LIVE + self.process
        if self.kind == "ollama":
            return _OLLAMA + self.address
        return shown(self.address) if self.is_url else self.address

    @property
    def suffix(self) -> str:
        """Its prefix as it is written after the place."""
        return self.prefix and _MARK + self.prefix

    @property
    def lasting(self) -> str | None:
        """What names it from any folder and may be stored, if anything does."""
        if self.kind == "memory" or not self.address or "\0" in self.address:
            return None
        if self.merged:
            return _PLUS.join(each.lasting or "" for each in self.merged) + self.suffix
        if self.kind == "path":
            return os.path.abspath(self.address) + self.suffix  # noqa: PTH100 (keeps links)
        return str(self)

    def whole(self) -> Self:
        """Without its prefix."""
        return replace(self, prefix="", _typed="")

    def plus(self, adapter: "Source") -> "Source":
        """With the adapter merged. Its prefix becomes that of the result."""
        prefix, adapter = adapter.prefix, adapter.whole() if adapter.prefix else adapter
        return Source("merged", f"{self}{_PLUS}{adapter}", prefix, merged=(self, adapter))

    def with_part(self, part: str) -> Self:
        return replace(self, part=part)

    def __str__(self) -> str:
        return self._typed or self.place + self.suffix

    def __repr__(self) -> str:
        return f"<Source {str(self)!r}>"


def _exists(text: str) -> bool:
    return bool(text) and not is_url(text) and os.path.lexists(_split_path(text)[0])


def _split_path(text: str) -> tuple[str, str]:
    """The path and the prefix. A `::` that is part of an existing path's name stays in it."""
    if text.startswith(_FILE):
        from urllib.request import url2pathname

        text = url2pathname(text.removeprefix(_FILE).removeprefix("localhost"))
    if "\0" in text:
        return text, ""
    path, prefix = os.path.expanduser(text), ""  # noqa: PTH111 (Path's raises for "~name")
    while _MARK in path and not os.path.lexists(path):
        path, _, tail = path.rpartition(_MARK)
        prefix = f"{tail}{_MARK}{prefix}" if prefix else tail
    return path or "." * bool(text), prefix
