"""What the rules about behaviour yield."""

from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["setting", "vocabulary", "tokenizer", "template"]


class Change(NamedTuple):
    """The same weights answer otherwise for it."""

    kind: Kind
    what: str
    """A noun to follow "the"."""
    a: str
    b: str
    """Each side's value in a few words; nothing where it has none."""
    message: str
    diff: str = ""
    """Of a text, in the unified format."""


class Unchecked(NamedTuple):
    """Something that may matter, and could not be held against the other side."""

    message: str


Outcome: TypeAlias = Change | Unchecked
