"""The tensors of an adapter, by the names that PEFT, Kohya, diffusers and llama.cpp give them."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from tensorloupe.tensor.snapshot import Snapshot

_OWN = re.compile(
    r"\.(lora[_.]\w|ia3_l|hada_[wt]|lokr_[wt]|oft_|boft_|vera_|dora_scale|trainable_tokens_delta)"
)
_PART = re.compile(r"\.((?:lora\.|lora_linear_layer\.)?[^.]*)(.*?)(?:\.weight|(\.bias))?", re.S)
_ROLES = {
    f"lora{spelling}": role
    for role, spellings in (
        ("up", ("_B", "_embedding_B", "_up", ".up", "_linear_layer.up", "_b")),
        ("down", ("_A", "_embedding_A", "_down", ".down", "_linear_layer.down", "_a")),
    )
    for spelling in spellings
}
_INNER = re.compile(r"\.(base_layer|token_adapter|modules_to_save(\.default)?)(?=\.|$)")
_KOHYA = re.compile(r"lora_(unet|transformer|te\d?)_")
_COMPONENT = re.compile(r"(unet|text_encoder(?:_\d)?)\.")
PEFT_PREFIX = "base_model.model."


class Module(NamedTuple):
    """The tensors that together change one module of the base."""

    stem: str
    """What their names begin with."""
    parts: Mapping[str, str]
    """Their names by role: `up`, `down`, `up.bias`, `alpha`, or the writer's own word."""
    label: str = ""
    """The adapter's own name, such as `default`, where the keys have it."""

    @property
    def name(self) -> str:
        """The tensor that stands for them all."""
        return self.parts.get("up") or min(n for r, n in self.parts.items() if r != "alpha")

    @property
    def component(self) -> str:
        """The part of a diffusion pipeline that it is for, if its name says."""
        if kohya := _KOHYA.match(self.stem):
            number = kohya[1].removeprefix("te")
            if number == kohya[1]:
                return "unet"
            return "text_encoder" + f"_{number}" * (number not in ("", "1"))
        return found[1] if (found := _COMPONENT.match(self.stem)) else ""

    @property
    def path(self) -> str:
        """Of the module in the base, or in that component."""
        found = _KOHYA.match(self.stem) or _COMPONENT.match(self.stem)
        return plain_name(self.stem[found.end() if found else 0 :]).removesuffix(".weight")

    @property
    def is_embedding(self) -> bool:
        return "lora_embedding_" in self.name or self.stem == "token_embd.weight"


def modules_of(snapshot: Snapshot) -> list[Module]:
    found: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in snapshot.entries:
        if (own := _OWN.search(name)) and (part := _PART.fullmatch(name, own.start())):
            role = _ROLES.get(part[1], part[1]) + (part[3] or "")
            found[name[: own.start()], part[2].removeprefix(".")][role] = name
    for (stem, _), parts in found.items():
        if (alpha := f"{stem}.alpha") in snapshot.entries:
            parts["alpha"] = alpha
    return [Module(stem, parts, label) for (stem, label), parts in found.items()]


def plain_name(name: str) -> str:
    """Without what PEFT puts around a model and around a module."""
    return _INNER.sub("", name.removeprefix(PEFT_PREFIX))


def is_adapter(snapshot: Snapshot) -> bool:
    """A whole model with adapters inside it is none: it has its own base weights."""
    if "adapter.peft_type" in snapshot.metadata:
        return True
    stems = {name[: found.start()] for name in snapshot.entries if (found := _OWN.search(name))}
    bases = ("base_layer.weight", "weight", "linear.weight")
    return any(all(f"{stem}.{base}" not in snapshot.entries for base in bases) for stem in stems)
