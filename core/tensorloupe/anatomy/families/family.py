"""What a row about a family can say."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorloupe.anatomy.families.steps import Step


class Recipe(NamedTuple):
    """What llama.cpp's converter does to some of a family's weights."""

    source: str
    """A pattern that their names end in."""
    steps: tuple[Step, ...] = ()
    target: str = ""
    """GGUF's name after the layer's number, if llama.cpp's tables do not give it. Recipes with
    targets each make one tensor of the weight. Those without add their steps to every one."""
    is_stacked: bool = False
    """Whether the last number in the weight's name is its place in the target."""


@dataclass(frozen=True)
class Family:
    model_types: str = ""
    """Its `model_type`s in `config.json`, where the sizes there mean what they usually do."""
    architectures: str = ""
    """Its names in GGUF."""
    recipes: tuple[Recipe, ...] | None = None
    """None if they are not known. Then the values alone decide."""
    is_rotary: bool = True
    """Whether llama.cpp rotates its positions as the config says."""
    layout: Mapping[str, str] = field(default_factory=dict)
    """Weights that it names or lays out in a way of its own, as in `layouts.py`."""
    optional: str = ""
    """A pattern for tensors that some of its layers lack by design."""
    unused: str = ""
    """A pattern for tensors that its checkpoints may have, and that its loader passes over."""
    unmatched: str = ""
    """A pattern for tensors that the converter leaves out, or adds by itself."""
    as_keys: Mapping[str, str] = field(default_factory=dict)
    """By how their names end, tensors of one value that become a list in GGUF's metadata."""
    inner_ratio: int = 0
    """The width of its feed-forward layers in channels, where its config may leave that out."""
