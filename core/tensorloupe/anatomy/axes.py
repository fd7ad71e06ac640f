"""What a weight's axes run over, and how long the settings make them."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from tensorloupe.anatomy.families import layouts
from tensorloupe.anatomy.families.family import Family
from tensorloupe.anatomy.settings.settings import Given, Settings
from tensorloupe.anatomy.settings.terms import Term

_BY_TERM = {
    "tokens": (Term.TOKENS, "tokens"),
    "channels": (Term.CHANNELS, "channels"),
    "positions": (Term.POSITIONS, "positions"),
    "experts": (Term.EXPERTS, "experts"),
    "inner": (Term.INNER, "inner units"),
    "expert_inner": (Term.EXPERT_INNER, "inner units"),
    "encoder_inner": (Term.ENCODER_INNER, "inner units"),
    "decoder_inner": (Term.DECODER_INNER, "inner units"),
}
_OTHERS = {
    "gates_ups": "gates and ups",
    "expert_gates_ups": "gates and ups",
    "queries": "heads",
    "keys": "key heads",
    "fused": "queries, keys and values",
}
SHAPING = (*(term for term, _ in _BY_TERM.values()), Term.HEADS, Term.KEY_HEADS, Term.HEAD_WIDTH)
"""The settings that decide a weight's shape."""


class Axis(NamedTuple):
    runs_over: str
    """In words, such as "channels"."""
    length: int = 0
    """What the settings make it. 0 if they do not tell."""
    rests_on: tuple[Given, ...] = ()
    heads: int = 0
    """Into how many heads it divides, if it does and that is known."""

    def __str__(self) -> str:
        if self.heads and self.length:
            return f"{self.heads:,} {self.runs_over} × {self.length // self.heads:,}"
        return self.runs_over


class Layout:
    """The axes of the weights that one set of settings describes."""

    def __init__(self, settings: Settings, family: Family | None) -> None:
        self.settings = settings
        self.sizes = _sizes(settings, family)
        """Those of the settings that can be trusted to mean the usual."""
        self._axes = _axes(self.sizes, settings, family)
        shared = layouts.IN_GGUF if settings.architecture else layouts.IN_TRANSFORMERS
        self._table = (*(family.layout.items() if family else ()), *shared.items())
        self._known: dict[str, tuple[Axis, ...]] = {}

    def axes(self, template: str) -> tuple[Axis, ...]:
        """By a name with `#` for its counters. Nothing if they are not known."""
        if template not in self._known:
            path = template.removeprefix(self.settings.component)
            found = _compiled(self._table).fullmatch(path) if self.sizes else None
            words = self._table[(found.lastindex or 1) - 1][1].split() if found else ()
            self._known[template] = tuple(self._axes[word] for word in words)
        return self._known[template]


@lru_cache(maxsize=8)
def _compiled(table: tuple[tuple[str, str], ...]) -> re.Pattern[str]:
    return re.compile(
        rf"{layouts.ROOT}(?:{'|'.join(f'({path})' for path, _ in table)})(?:\.weight)?"
    )


def _sizes(settings: Settings, family: Family | None) -> dict[Term, Given]:
    sizes = {term: settings.known[term] for term in (*SHAPING, Term.LAYERS) if settings.count(term)}
    if settings["is_encoder_decoder"]:  # Its two stacks need not be equally deep.
        sizes.pop(Term.LAYERS, None)
    if family or settings.architecture:
        return sizes
    if settings.model_type or settings["auto_map.AutoConfig"] is not None:
        return {}
    # A config of no type may mean anything by the less common names.
    return {t: given for t, given in sizes.items() if given.key == settings.prefix + t.in_config[0]}


def _axes(
    sizes: Mapping[Term, Given], settings: Settings, family: Family | None
) -> dict[str, Axis]:
    axes = {word: Axis(runs_over) for word, runs_over in _OTHERS.items()}
    for word, (term, runs_over) in _BY_TERM.items():
        given = sizes.get(term)
        axes[word] = Axis(runs_over, given.whole, (given,)) if given else Axis(runs_over)
    channels = axes["channels"]
    if family and family.inner_ratio and not axes["inner"].length:
        axes["inner"] = _times(axes["inner"], family.inner_ratio, channels)
    if not axes["expert_inner"].length and not settings.architecture:
        axes["expert_inner"] = axes["inner"]
    for kind in ("", "expert_"):
        axes[f"{kind}gates_ups"] = _times(axes["gates_ups"], 2, axes[f"{kind}inner"])
    if channels.length and not any(key.startswith("pruned_heads.") for key in settings.stated):
        axes["fused"] = _times(axes["fused"], 3, channels)
        axes |= _attention(sizes, axes)
    return axes


def _times(axis: Axis, factor: int, other: Axis) -> Axis:
    return axis._replace(length=factor * other.length, rests_on=other.rests_on)


def _attention(sizes: Mapping[Term, Given], axes: Mapping[str, Axis]) -> dict[str, Axis]:
    heads, key_heads, width = map(sizes.get, (Term.HEADS, Term.KEY_HEADS, Term.HEAD_WIDTH))
    channels = axes["channels"]
    queries = _times(axes["queries"], 1, channels)
    if heads is None:
        return {} if width or key_heads else {"queries": queries, "keys": queries}
    if width:
        queries = queries._replace(length=heads.whole * width.whole, rests_on=(heads, width))
    queries = queries._replace(heads=heads.whole)
    if key_heads is None:
        return {"queries": queries, "keys": queries}
    length = key_heads.whole * (queries.length // heads.whole)
    rests_on = (key_heads, *((width,) if width else (*channels.rests_on, heads)))
    return {"queries": queries, "keys": Axis(_OTHERS["keys"], length, rests_on, key_heads.whole)}
