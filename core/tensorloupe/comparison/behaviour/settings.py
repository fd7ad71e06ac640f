"""GGUF's settings, such as a rotary base or an epsilon, held against the other side's."""

from collections.abc import Iterator

import numpy as np

from tensorloupe.anatomy.families.gguf_keys import MULTIPLIED, read_by
from tensorloupe.anatomy.families.gguf_values import implied, not_recorded
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.settings import keys, rotary
from tensorloupe.anatomy.settings.settings import Given, Settings
from tensorloupe.anatomy.settings.terms import SIZES, Term
from tensorloupe.comparison.behaviour.changes import Change, Outcome, Unchecked
from tensorloupe.comparison.behaviour.values import (
    ANSWERS,
    Setting,
    agree,
    differing,
    left_out,
    set_on_one_side,
)
from tensorloupe.formats.gguf.header import whole_list
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import as_reals

_EPSILONS = (Term.RMS_EPSILON, Term.EPSILON)
_FREQUENCIES = (Term.ROTARY_BASE, Term.ROTARY_FACTOR)
_FREQUENCY_ERROR = 1e-3
"""Converters work in float32, through powers and logarithms."""
_ANY_WIDTH = 64
_CAUSAL = "attention.causal"


def contradicted(a: Model, b: Model) -> Iterator[Outcome]:
    is_both = a.settings.architecture and b.settings.architecture
    yield from (_of_ggufs if is_both else _across_formats)(a, b)
    for name, side, other in (("B", b, a), ("A", a, b)):
        if side.settings.architecture and _is_model(side):
            yield from (left_out(name, *each) for each in _lacked(side, other))
            yield from _looks_ahead(name, side, other)
            yield from _in_metadata(name, side, other)
            yield from _against_own_tensors(name, side, other)
            yield from _implied(name, side, other)
    if _is_model(a) and _is_model(b):
        yield from _rotation(a, b)


def shared_settings(a: Settings, b: Settings) -> dict[Term, Setting]:
    """Those that both sides give as a number, if one is GGUF."""
    terms = (t for t in a.known if t in b.known) if a.architecture or b.architecture else ()
    return {term: Setting(term.in_gguf, a.known[term], b.known[term]) for term in terms}


def _is_model(side: Model) -> bool:
    return side.snapshot.metadata.get("general.type", "model") == "model"


def _of_ggufs(a: Model, b: Model) -> Iterator[Outcome]:
    first, second = a.settings.stated, b.settings.stated
    apart = {term.in_gguf for term in (*SIZES, *_FREQUENCIES) if term is not Term.HEAD_WIDTH}
    yield from (each.change for each in differing(first, second) if each.what not in apart)
    if (mine := a.settings.architecture) != (theirs := b.settings.architecture):
        kinds = f"“{theirs}” in B and “{mine}” in A"
        yield Unchecked(f"The architecture is {kinds}. Whether they compute alike is not known.")
    judged = {term.in_gguf for term in read_by(mine)}
    if lone := [k for k in first.keys() ^ second.keys() - judged if keys.OFF_IF_NULL.search(k)]:
        yield set_on_one_side(lone)


def _across_formats(a: Model, b: Model) -> Iterator[Outcome]:
    kind = a.settings.architecture or b.settings.architecture
    apart = {*SIZES, *_FREQUENCIES}
    if any(key.endswith("kv_lora_rank") for side in (a, b) for key in side.settings.stated):
        apart.add(Term.KEY_HEADS)  # Latent attention is stored as one head of keys.
    for term, each in shared_settings(a.settings, b.settings).items():
        if factor := MULTIPLIED.get((kind, term)):
            gguf, source = (each.a, each.b) if a.settings.architecture else (each.b, each.a)
            if gguf.whole != factor * source.whole:
                yield each.change
        elif term not in apart and not each.agrees:
            yield each.change


def _against_own_tensors(name: str, side: Model, other: Model) -> Iterator[Change]:
    """Converters change sizes on purpose, but then the file's own tensors agree with them."""
    own, theirs = side.settings.known, other.settings.known
    shared = (term for term in SIZES if term in own and term in theirs and term is not Term.INNER)
    suspects = [term for term in shared if own[term].whole != theirs[term].whole]
    if not (suspects and side.is_whole):
        return
    here, there = _fits(side), _fits(other)
    for term in suspects:
        is_confirmed = term is Term.LAYERS or there.get(theirs[term].key)
        if here.get(own[term].key) is False and is_confirmed:
            sides = (own[term], theirs[term])[:: 1 if name == "A" else -1]
            yield Setting(term.in_gguf, *sides).change


def _fits(side: Model) -> dict[str, bool]:
    """For the keys of the sizes that its tensors bear on, whether all of them agree."""
    fits, layers, settings = dict[str, bool](), 0, side.settings
    for tensor, entry in side.snapshot.entries.items():
        for axis, length in zip(side.axes(tensor), entry.array.shape, strict=False):
            for given in axis.rests_on:
                fits[given.key] = fits.get(given.key, True) and axis.length == length
        if tensor.startswith("blk."):
            layers = max(layers, (side.part(tensor).layer or 0) + 1)
    if layers:
        spare = settings.count(Term.LAYERS) - layers
        fits[settings.prefix + Term.LAYERS.in_gguf] = (
            0 <= spare <= settings.count(Term.DRAFT_LAYERS)
        )
    return fits


def _implied(name: str, side: Model, other: Model) -> Iterator[Outcome]:
    if other.settings.architecture:
        return
    for key, wanted in implied(other.settings, side.settings.architecture):
        held = side.settings.stated.get(key)
        # A pattern may also be one number, and a list may go on for draft layers.
        if held and isinstance(held.value, list) == isinstance(wanted.value, list):
            value = held.value
            if isinstance(value, list) and isinstance(wanted.value, list):
                value = list(whole_list(value)[: len(wanted.value)])
            if not agree(value, wanted.value):
                yield Setting(key, *(held, wanted)[:: 1 if name == "A" else -1]).change
    for given in not_recorded(other.settings, side.settings):
        yield Unchecked(f"GGUF does not record that {given}, and llama.cpp may compute otherwise.")


def _lacked(side: Model, other: Model) -> Iterator[tuple[Given, str]]:
    """Settings that llama.cpp needs, or for which it takes a default without a word."""
    own, theirs, kind = side.settings.stated, other.settings.known, side.settings.architecture
    defaults = read_by(kind)
    if not _has_windows(other.settings):
        defaults = {
            t: it for t, it in defaults.items() if t not in (Term.WINDOW, Term.SLIDING_BASE)
        }
    if heads := side.settings.count(Term.HEADS):
        defaults[Term.KEY_HEADS] = heads
    for term, default in defaults.items():
        given = theirs.get(term) if term.in_gguf not in own else None
        if given and not agree(
            given.value, bool(default) if type(given.value) is bool else default
        ):
            yield given, f"{kind}.{term.in_gguf}"
    given = next(filter(None, map(theirs.get, _EPSILONS)), None)
    if given and side.family and not any(term.in_gguf in own for term in _EPSILONS):
        yield given, "epsilon for its norms, without which llama.cpp does not load it"


def _has_windows(settings: Settings) -> bool:
    kinds = settings.stated.get("layer_types")
    if kinds and isinstance(kinds.value, list) and "sliding_attention" not in kinds.value:
        return False
    pattern = settings.stated.get("sliding_window_pattern")
    return not (pattern and pattern.value == 1)


def _looks_ahead(name: str, side: Model, other: Model) -> Iterator[Change]:
    stated = other.settings.stated
    if side.settings[_CAUSAL] is not False or _CAUSAL in stated:
        return
    is_causal = "ForCausalLM" in str(other.settings["architectures"]) or other.settings.architecture
    is_meant = any(
        key == "is_causal" or "bidirectional" in key
        for key in stated
        if stated[key].value is not None
    )
    if is_causal and not is_meant:
        told = ("false", "true")[:: 1 if name == "A" else -1]
        message = f"In {name}, {_CAUSAL} is false, so each token sees later ones too. {ANSWERS}"
        yield Change("setting", f"setting {_CAUSAL}", told[0], told[1], message)


def _in_metadata(name: str, side: Model, other: Model) -> Iterator[Change]:
    """The tensors of one value that the converter writes as a list, by layer."""
    for ending, key in side.family.as_keys.items() if side.family else ():
        listed = whole_list(side.snapshot.metadata.get(key))
        for tensor, entry in other.snapshot.entries.items():
            layer = other.part(tensor).layer if tensor.endswith(ending) else None
            if layer is not None and entry.array.size == 1:
                own = Given(tensor, float(as_reals(entry.array.run(0, 1))[0]))
                held = Given(f"{key}[{layer}]", listed[layer] if layer < len(listed) else None)
                if not agree(own.value, held.value):
                    yield Setting(key, *(held, own)[:: 1 if name == "A" else -1]).change
                    break


def _rotation(a: Model, b: Model) -> Iterator[Outcome]:
    """By what the settings come to, since a scaling may be in keys or in tensors."""
    gguf = b if b.settings.architecture else a
    shared = shared_settings(a.settings, b.settings)
    keyed = {t: each.change for t in _FREQUENCIES if (each := shared.get(t)) and not each.agrees}
    if gguf.family is None or not gguf.family.is_rotary:
        yield from keyed.values()
        return
    keyed |= _rotation_left_out(a, b)
    if Term.ROTARY_BASE in keyed:  # Only a factor can be in a tensor instead.
        yield from keyed.values()
        return
    widths = [rotary.width_of(side.settings) for side in (a, b)]
    if all(widths) and widths[0] != widths[1] and Term.ROTARY_WIDTH not in shared:
        yield Setting("", *(Given("the rotary width", width) for width in widths)).change
    width = rotary.width_of(gguf.settings) or max(widths) or _ANY_WIDTH
    first, second = (rotary.frequencies(side.settings, side.snapshot, width) for side in (a, b))
    if first is None or second is None:
        yield from keyed.values()
        if any(
            f"rope.{key}" in m.settings.stated for m in (a, b) for key in ("factor", "rope_type")
        ):
            yield Unchecked("The way in which rotary positions are scaled is not known.")
        return
    for length, mine in first.items():
        close = np.isclose(mine, second[length], rtol=_FREQUENCY_ERROR, atol=1e-20)
        if not close.all():
            at = int(close.argmin())
            yield from keyed.values() or [
                _other_frequency(at, float(mine[at]), float(second[length][at]), length)
            ]
            return


def _rotation_left_out(a: Model, b: Model) -> dict[Term, Change]:
    found = {}
    for name, side, other in (("B", b, a), ("A", a, b)):
        own, theirs = side.settings.known, other.settings.known
        base, factor = (None if term in own else theirs.get(term) for term in _FREQUENCIES)
        if base and side.settings.architecture and not agree(base.value, rotary.USUAL_BASE):
            taken = f"rotary base, so llama.cpp takes {rotary.USUAL_BASE:,.0f}"
            found[Term.ROTARY_BASE] = left_out(name, base, taken)
        would_say = side.settings.architecture or Term.ROTARY_BASE in own
        is_in_tensors = any(entry.startswith("rope_f") for entry in side.snapshot.entries)
        if factor and would_say and not is_in_tensors and not agree(factor.value, 1):
            found[Term.ROTARY_FACTOR] = left_out(name, factor, "scaling of rotary positions")
    return found


def _other_frequency(at: int, a: float, b: float, length: str) -> Change:
    mine, theirs = map(text.number, (a, b))
    texts = " in long texts" * (length == rotary.LONG)
    message = (
        f"Rotary frequency {at}{texts} comes to {theirs} in B, but {mine} in A, since the scaling "
        f"or its factors differ. {ANSWERS}"
    )
    return Change("setting", "rotary frequencies", mine, theirs, message)
