"""The tensors of an adapter, by the names that PEFT, Kohya, diffusers and llama.cpp give them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tensorloupe.tensor.snapshot import Snapshot

_UP = re.compile(r"(.+)\.(lora_B|lora_embedding_B|lora_up|lora\.up|lora_b)((?:\.\w+)*)")
_DOWN = {
    "lora_B": "lora_A",
    "lora_embedding_B": "lora_embedding_A",
    "lora_up": "lora_down",
    "lora.up": "lora.down",
    "lora_b": "lora_a",
}
_OWN = re.compile(
    r"\.(lora[_.]\w|ia3_l|hada_[wt]|lokr_[wt]|oft_|boft_|vera_|dora_scale|trainable_tokens_delta)"
)
PREFIX = re.compile(r"^(base_model\.model\.|lora_(unet|te\d?|transformer)_)")


class Factors(NamedTuple):
    stem: str
    """What the names of the module's tensors begin with."""
    up: str
    down: str
    rank: int
    is_embedding: bool

    @property
    def module(self) -> str:
        return PREFIX.sub("", self.stem).removesuffix(".weight")


def factors_of(snapshot: Snapshot) -> Iterator[Factors]:
    entries = snapshot.entries
    for up in filter(None, (_UP.fullmatch(name) for name in entries if "lora" in name)):
        down = f"{up[1]}.{_DOWN[up[2]]}{up[3]}"
        if down in entries and len(shape := entries[up[0]].array.shape) > 1 and shape[1]:
            is_embedding = "embedding" in up[2] or up[1] == "token_embd.weight"
            yield Factors(up[1], up[0], down, shape[1], is_embedding)


def own_tensors(snapshot: Snapshot) -> list[str]:
    """Those that are no weight of a model, but say how to change one."""
    return [name for name in snapshot.entries if _OWN.search(name)]


def is_adapter(snapshot: Snapshot) -> bool:
    """A whole model with adapters inside it is none: it has its own base weights."""
    if "adapter.peft_type" in snapshot.metadata:
        return True
    stems = {name[: found.start()] for name in snapshot.entries if (found := _OWN.search(name))}
    bases = ("base_layer.weight", "weight", "linear.weight")
    return any(all(f"{stem}.{base}" not in snapshot.entries for base in bases) for stem in stems)
