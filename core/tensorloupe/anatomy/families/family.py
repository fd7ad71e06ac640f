"""What a row about a family can say."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from tensorloupe.anatomy.settings.terms import Term


class Conversion(Enum):
    """Something that llama.cpp's converter does to a family's weights."""

    PERMUTED = auto()
    """The two halves of each head of Q and K are interleaved."""
    NORMS_PLUS_ONE = auto()


@dataclass(frozen=True)
class Family:
    model_types: str = ""
    """Its `model_type`s in `config.json`, where the sizes there mean what they usually do."""
    architectures: str = ""
    """Its names in GGUF, which may be shell globs."""
    conversions: tuple[Conversion, ...] | None = None
    """None if they are not known. Then the values alone decide."""
    is_rotary: bool = False
    needs: tuple[Term, ...] = ()
    """Settings that its GGUF must hold. For other families they are worked into the weights."""
    layout: Mapping[str, str] = field(default_factory=dict)
    """Weights that it names or lays out in a way of its own, as in `layouts.py`."""
    unused: str = ""
    """A pattern for tensors that its checkpoints may have, and that its loader passes over."""
    inner_ratio: int = 0
    """The width of its feed-forward layers in channels, where its config may leave that out."""
