"""Settings under which the same weights give other answers, such as a rotary base or an epsilon."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.settings.settings import Given, Settings
from tensorloupe.anatomy.settings.terms import SIZES, Term
from tensorloupe.anatomy.settings.values import number_in
from tensorloupe.anatomy.tokenizer.companions import json_beside
from tensorloupe.comparison.behaviour import config_keys
from tensorloupe.comparison.behaviour.changes import Change, Outcome, Unchecked
from tensorloupe.formats.common.documents import flattened
from tensorloupe.tensor import text
from tensorloupe.tensor.snapshot import Plain, Snapshot

_USUAL_ROPE_BASE = 10_000
_FLOAT32_ERROR = 1e-6
_HEAD = re.compile(r"head|output|embed_out|decoder\.weight")
_ANSWERS = "That changes the model's answers."


class Setting(NamedTuple):
    what: str
    a: Given
    b: Given

    @property
    def agrees(self) -> bool:
        return _agree(self.a.value, self.b.value)


def contradicted(a: Model, b: Model) -> Iterator[Outcome]:
    if a.settings.architecture and b.settings.architecture:
        yield from _of_ggufs(a, b)
    elif a.settings.architecture or b.settings.architecture:
        yield from _across_formats(a, b)
    elif a.settings.stated and b.settings.stated:
        yield from _of_configs(a, b)
        for file, decisive in config_keys.OTHER_FILES.items():
            mine, theirs = (_of_file(side.snapshot, file) for side in (a, b))
            shared = (each for each in _shared(mine, theirs) if decisive.search(each.what))
            yield from (_change(each) for each in shared if not each.agrees)


def shared_settings(a: Settings, b: Settings) -> dict[Term, Setting]:
    """Those that both sides give as a number, if one is GGUF."""
    terms = (t for t in a.known if t in b.known) if a.architecture or b.architecture else ()
    return {term: Setting(term.in_gguf, a.known[term], b.known[term]) for term in terms}


def _of_ggufs(a: Model, b: Model) -> Iterator[Outcome]:
    first, second = a.settings.stated, b.settings.stated
    sizes = {term.in_gguf for term in SIZES if term is not Term.HEAD_WIDTH}
    shared = (each for each in _shared(first, second) if each.what not in sizes)
    yield from (_change(each) for each in shared if not each.agrees)
    yield from _left_out(a, b)
    if (mine := a.settings.architecture) != (theirs := b.settings.architecture):
        kinds = f"“{theirs}” in B and “{mine}” in A"
        yield Unchecked(f"The architecture is {kinds}. Whether they compute alike is not known.")
    if lone := [key for key in first.keys() ^ second.keys() if config_keys.OFF_IF_NULL.search(key)]:
        yield _lone(lone)


def _across_formats(a: Model, b: Model) -> Iterator[Outcome]:
    ignored = set(SIZES)
    if any(key.endswith("kv_lora_rank") for side in (a, b) for key in side.settings.stated):
        ignored.add(Term.KEY_HEADS)  # Latent attention is stored as one head of keys.
    for term, each in shared_settings(a.settings, b.settings).items():
        if term not in ignored and not each.agrees:
            yield _change(each)
    yield from _left_out(a, b)


def _left_out(a: Model, b: Model) -> Iterator[Outcome]:
    """Settings that llama.cpp would use, and for which it takes a default without a word."""
    for (name, side), (other_name, other) in ((("B", b), ("A", a)), (("A", a), ("B", b))):
        is_model = side.snapshot.metadata.get("general.type", "model") == "model"
        for given, what in _lacked(side, other) if is_model else ():
            values = ("", given.written)[:: 1 if name == "A" else -1]
            message = f"{name} has no {what}, but {given} in {other_name}. {_ANSWERS}"
            yield Change("setting", f"setting {given.key}", values[0], values[1], message)


def _lacked(side: Model, other: Model) -> Iterator[tuple[Given, str]]:
    own, kind = side.settings.known, side.settings.architecture
    if (family := (side if kind else other).family) is None:
        return
    theirs = {term: given for term, given in other.settings.known.items() if term not in own}
    base, factor = theirs.get(Term.ROTARY_BASE), theirs.get(Term.ROTARY_FACTOR)
    if kind and family.is_rotary and base and not _agree(base.value, _USUAL_ROPE_BASE):
        yield base, f"rotary base, so llama.cpp takes {_USUAL_ROPE_BASE:,}"
    if factor and family.is_rotary and not _agree(factor.value, 1):
        is_in_tensors = any(entry.startswith("rope_f") for entry in side.snapshot.entries)
        if (kind or Term.ROTARY_BASE in own) and not is_in_tensors:
            yield factor, "scaling of rotary positions"
    for term in family.needs if kind else ():
        if (given := theirs.get(term)) and not _agree(given.value, 1):
            yield given, f"{kind}.{term.in_gguf}"


def _of_configs(a: Model, b: Model) -> Iterator[Outcome]:
    first, second = a.settings.stated, b.settings.stated
    unknown, relabelled = [], []
    for each in (each for each in _shared(first, second) if not each.agrees):
        has_null = each.a.value is None or each.b.value is None
        if each.what.startswith("id2label."):
            relabelled.append(each)
        elif each.what == "tie_word_embeddings":
            untied = b if each.a.value else a
            if not has_null and not any(map(_HEAD.search, untied.snapshot.entries)):
                yield _change(each)
        elif config_keys.HARMLESS.search(each.what):
            continue
        elif config_keys.OFF_IF_NULL.search(each.what) or (
            not has_null and config_keys.DECISIVE.search(each.what)
        ):
            yield _change(each)
        elif not has_null:  # Null asks for the default, which newer versions write out.
            unknown.append(each.a.key)
    yield from map(_change, relabelled[:1])
    lone = {key: first.get(key) or second[key] for key in first.keys() ^ second.keys()}
    if (factor := lone.get("rope.factor")) and not _agree(factor.value, 1):
        absent = Given(factor.key, None)
        sides = (factor, absent) if "rope.factor" in first else (absent, factor)
        yield _change(Setting("rope.factor", *sides))
    if (base := lone.get("rope.rope_theta")) and not _agree(base.value, _USUAL_ROPE_BASE):
        yield _lone([base.key])
    if unknown:
        verb = "differ" if unknown[1:] else "differs"
        yield Unchecked(f"{text.listed(unknown, 3)} {verb}. Whether that matters is not known.")


def _lone(keys: list[str]) -> Unchecked:
    return Unchecked(f"Only one side sets {text.listed(sorted(keys), 3)}. That may matter.")


def _change(each: Setting) -> Change:
    other = each.a.written if each.a.key == each.b.key else str(each.a)
    message = f"{each.b} in B, but {other} in A. {_ANSWERS}"
    return Change("setting", f"setting {each.a.key}", each.a.written, each.b.written, message)


def _shared(first: Mapping[str, Given], second: Mapping[str, Given]) -> Iterator[Setting]:
    return (Setting(what, given, second[what]) for what, given in first.items() if what in second)


def _agree(a: Plain, b: Plain) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_agree, a, b))
    if isinstance(a, list) != isinstance(b, list):  # One value for each layer, or one for all.
        many, one = (a, b) if isinstance(a, list) else (b, a)
        return isinstance(many, list) and bool(many) and all(_agree(each, one) for each in many)
    if (x := number_in(a)) is not None and (y := number_in(b)) is not None:
        return math.isclose(x, y, rel_tol=_FLOAT32_ERROR)
    first, second = (
        config_keys.SYNONYMS.get(word, word) for word in (str(a).lower(), str(b).lower())
    )
    return first == second


def _of_file(snapshot: Snapshot, file: str) -> dict[str, Given]:
    found = flattened(json_beside(snapshot, f"{file}.json"), file)
    return {key: Given(key, value) for key, value in found.items() if value is not None}
