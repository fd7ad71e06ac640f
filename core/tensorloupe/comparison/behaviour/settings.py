"""GGUF's settings, such as a rotary base or an epsilon, held against the other side's."""

from collections.abc import Iterator

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.settings import keys
from tensorloupe.anatomy.settings.settings import Given, Settings
from tensorloupe.anatomy.settings.terms import SIZES, Term
from tensorloupe.comparison.behaviour.changes import Outcome, Unchecked
from tensorloupe.comparison.behaviour.values import (
    Setting,
    agree,
    differing,
    left_out,
    set_on_one_side,
)

_USUAL_ROPE_BASE = 10_000


def contradicted(a: Model, b: Model) -> Iterator[Outcome]:
    is_both = a.settings.architecture and b.settings.architecture
    yield from (_of_ggufs if is_both else _across_formats)(a, b)


def shared_settings(a: Settings, b: Settings) -> dict[Term, Setting]:
    """Those that both sides give as a number, if one is GGUF."""
    terms = (t for t in a.known if t in b.known) if a.architecture or b.architecture else ()
    return {term: Setting(term.in_gguf, a.known[term], b.known[term]) for term in terms}


def _of_ggufs(a: Model, b: Model) -> Iterator[Outcome]:
    first, second = a.settings.stated, b.settings.stated
    sizes = {term.in_gguf for term in SIZES if term is not Term.HEAD_WIDTH}
    yield from (each.change for each in differing(first, second) if each.what not in sizes)
    yield from _left_out(a, b)
    if (mine := a.settings.architecture) != (theirs := b.settings.architecture):
        kinds = f"“{theirs}” in B and “{mine}” in A"
        yield Unchecked(f"The architecture is {kinds}. Whether they compute alike is not known.")
    if lone := [key for key in first.keys() ^ second.keys() if keys.OFF_IF_NULL.search(key)]:
        yield set_on_one_side(lone)


def _across_formats(a: Model, b: Model) -> Iterator[Outcome]:
    ignored = set(SIZES)
    if any(key.endswith("kv_lora_rank") for side in (a, b) for key in side.settings.stated):
        ignored.add(Term.KEY_HEADS)  # Latent attention is stored as one head of keys.
    for term, each in shared_settings(a.settings, b.settings).items():
        if term not in ignored and not each.agrees:
            yield each.change
    yield from _left_out(a, b)


def _left_out(a: Model, b: Model) -> Iterator[Outcome]:
    """Settings that llama.cpp would use, and for which it takes a default without a word."""
    for name, side, other in (("B", b, a), ("A", a, b)):
        if side.snapshot.metadata.get("general.type", "model") == "model":
            yield from (left_out(name, *each) for each in _lacked(side, other))


def _lacked(side: Model, other: Model) -> Iterator[tuple[Given, str]]:
    own, kind = side.settings.known, side.settings.architecture
    if (family := (side if kind else other).family) is None:
        return
    theirs = {term: given for term, given in other.settings.known.items() if term not in own}
    base, factor = theirs.get(Term.ROTARY_BASE), theirs.get(Term.ROTARY_FACTOR)
    if kind and family.is_rotary and base and not agree(base.value, _USUAL_ROPE_BASE):
        yield base, f"rotary base, so llama.cpp takes {_USUAL_ROPE_BASE:,}"
    if factor and family.is_rotary and not agree(factor.value, 1):
        is_in_tensors = any(entry.startswith("rope_f") for entry in side.snapshot.entries)
        if (kind or Term.ROTARY_BASE in own) and not is_in_tensors:
            yield factor, "scaling of rotary positions"
    for term in family.needs if kind else ():
        if (given := theirs.get(term)) and not agree(given.value, 1):
            yield given, f"{kind}.{term.in_gguf}"
