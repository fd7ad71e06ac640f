"""A model's settings, from its `config.json` or from GGUF's keys."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from tensorloupe.anatomy.settings.terms import Term, common_name
from tensorloupe.anatomy.settings.values import number_in
from tensorloupe.tensor.snapshot import Plain, Snapshot, Trait

_LONGEST_VALUE = 60
_GATINGS = {"softmax": 1, "sigmoid": 2}
"""As GGUF numbers them."""


class Given(NamedTuple):
    """A setting as its file has it."""

    key: str
    value: Plain

    @property
    def written(self) -> str:
        if (number := number_in(self.value)) is not None:
            return f"{float(f'{number:.7g}'):,.12g}"
        shown = f"“{self.value}”" if isinstance(self.value, str) else str(self.value).lower()
        return shown if len(shown) <= _LONGEST_VALUE else f"{shown[:_LONGEST_VALUE]}…"

    @property
    def whole(self) -> int:
        """0 unless it is a whole number above 0, however that is written."""
        number = number_in(self.value) or 0.0
        return int(number) if number > 0 and number.is_integer() else 0

    def __str__(self) -> str:
        return f"{self.key} is {self.written}"


def architecture_of(snapshot: Snapshot) -> str:
    """GGUF's name for it. Nothing in any other format."""
    named = snapshot.metadata.get("general.architecture")
    return named if Trait.GGUF in snapshot.traits and isinstance(named, str) else ""


class Settings:
    def __init__(self, snapshot: Snapshot, component: str = "") -> None:
        """`component` is what the names of a pipeline's part begin with, such as `unet.`."""
        self._metadata = snapshot.metadata
        self.component = component
        self.architecture = architecture_of(snapshot)
        self.prefix = f"{self.architecture}." if self.architecture else f"{component}config."

    def __getitem__(self, key: str) -> Plain:
        """By the file's own key. None if it is not there."""
        return self._metadata.get(self.prefix + key)

    @property
    def file(self) -> str:
        return f"{self.component.replace('.', '/')}config.json"

    @property
    def model_type(self) -> str:
        return "" if self.architecture or self["model_type"] is None else str(self["model_type"])

    @cached_property
    def stated(self) -> Mapping[str, Given]:
        """All of them: by GGUF's keys, or by names that all versions of transformers share."""
        start = len(self.prefix)
        given = [Given(*item) for item in self._metadata.items() if item[0].startswith(self.prefix)]
        if self.architecture:
            return {each.key[start:]: each for each in given}
        given.sort(key=lambda each: each.key.startswith("text_config.", start))
        found = {common_name(each.key[start:]): each for each in given}
        if (switch := found.get("use_sliding_window")) and not switch.value:
            found.pop("sliding_window", None)
            found.pop("max_window_layers", None)
        return found

    @cached_property
    def known(self) -> Mapping[Term, Given]:
        """Those in the vocabulary that are a number or a flag. Converters write 0 for none."""
        found = self.stated if self.architecture else _with_worked_out(dict(self.stated))
        return {
            term: found[key]
            for term in Term
            for key in ([term.in_gguf] if self.architecture else reversed(term.in_config))
            if key in found and (number_in(found[key].value) or type(found[key].value) is bool)
        }

    def count(self, term: Term) -> int:
        """0 if it is not given as a whole number."""
        return self.known[term].whole if term in self.known else 0


def _with_worked_out(found: dict[str, Given]) -> Mapping[str, Given]:
    """With what converters compute from a config."""

    def number(key: str) -> float:
        return (number_in(found[key].value) if key in found else None) or 0.0

    for key in ("scoring_func", "score_func", "score_function"):
        if key in found and (code := _GATINGS.get(str(found[key].value))):
            found["gating_number"] = Given(
                f"the number of {found[key].key} “{found[key].value}”", code
            )
    sliding = found.get("rope.sliding_attention.rope_theta")
    if sliding and "rope.full_attention" in found:  # It is null: only the other layers rotate.
        found.setdefault("rope.rope_theta", sliding)
    width = number("head_dim") or number("hidden_size") / (
        number("num_attention_heads") or math.inf
    )
    # Where the kinds of layer have settings of their own, they have widths of their own too.
    is_one_kind = not any(key.startswith("rope.sliding_attention.") for key in found)
    is_one_kind &= "qk_rope_head_dim" not in found
    if width and is_one_kind and 0 < (share := number("rope.partial_rotary_factor")) < 1:
        key = f"the rotary width that {found['rope.partial_rotary_factor'].key} gives"
        found["rotary_width"] = Given(key, int(width * share))
    if width >= 4 and 0 < (alpha := number("rope.alpha")) < 1e12 and number("rope.rope_theta"):
        base = number("rope.rope_theta") * alpha ** (width / (width - 2))
        found["rope.rope_theta"] = Given(f"the base that {found['rope.alpha'].key} gives", base)
    return found
