"""Settings under which the same weights give other answers, such as a rotary base or an epsilon."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tensorloupe.anatomy.settings import names
from tensorloupe.anatomy.settings.values import number_in
from tensorloupe.anatomy.tokenizer.companions import json_beside
from tensorloupe.comparison.behaviour.changes import Change, Outcome, Unchecked
from tensorloupe.comparison.pairs.conventions import architecture, is_rotary
from tensorloupe.formats.common.documents import flattened
from tensorloupe.tensor import text
from tensorloupe.tensor.snapshot import Plain, Snapshot

_USUAL_ROPE_BASE = 10_000
_FLOAT32_ERROR = 1e-6
_LONGEST_VALUE = 60
_HEAD = re.compile(r"head|output|embed_out|decoder\.weight")
_ANSWERS = "That changes the model's answers."


class Given(NamedTuple):
    key: str
    value: Plain

    @property
    def written(self) -> str:
        if (number := number_in(self.value)) is not None:
            return f"{float(f'{number:.7g}'):,.12g}"
        whole = f"“{self.value}”" if isinstance(self.value, str) else str(self.value).lower()
        return whole if len(whole) <= _LONGEST_VALUE else f"{whole[:_LONGEST_VALUE]}…"

    def __str__(self) -> str:
        return f"{self.key} is {self.written}"


Settings = Mapping[str, Given]


class Setting(NamedTuple):
    what: str
    a: Given
    b: Given

    @property
    def agrees(self) -> bool:
        return _agree(self.a.value, self.b.value)


def contradicted(a: Snapshot, b: Snapshot) -> Iterator[Outcome]:
    if architecture(a) and architecture(b):
        yield from _of_ggufs(a, b)
    elif architecture(a) or architecture(b):
        yield from _across_formats(a, b)
    elif (first := _of_config(a)) and (second := _of_config(b)):
        yield from _of_configs(a, b, first, second)
        for file, decisive in names.OTHER_FILES.items():
            mine, theirs = (_of_file(side, file) for side in (a, b))
            shared = (each for each in _shared(mine, theirs) if decisive.search(each.what))
            yield from (_change(each) for each in shared if not each.agrees)


def shared_settings(a: Snapshot, b: Snapshot) -> Iterator[Setting]:
    """Those that both sides give as a number, if one is GGUF, by its key after the architecture."""
    if architecture(a) or architecture(b):
        yield from _shared(_as_in_gguf(a), _as_in_gguf(b))


def _of_ggufs(a: Snapshot, b: Snapshot) -> Iterator[Outcome]:
    first, second = _of_gguf(a), _of_gguf(b)
    shared = (each for each in _shared(first, second) if each.what not in names.SIZES_IN_GGUF)
    yield from (_change(each) for each in shared if not each.agrees)
    yield from _left_out(a, b)
    if architecture(a) != architecture(b):
        kinds = f"“{architecture(b)}” in B and “{architecture(a)}” in A"
        yield Unchecked(f"The architecture is {kinds}. Whether they compute alike is not known.")
    if lone := [key for key in first.keys() ^ second.keys() if names.OFF_IF_NULL.search(key)]:
        yield _lone(lone)


def _across_formats(a: Snapshot, b: Snapshot) -> Iterator[Outcome]:
    ignored = set(names.SIZES_IN_GGUF)
    if any(key.endswith(".kv_lora_rank") for side in (a, b) for key in side.metadata):
        ignored.add("attention.head_count_kv")  # Latent attention is stored as one head of keys.
    shared = (each for each in shared_settings(a, b) if each.what not in ignored)
    yield from (_change(each) for each in shared if not each.agrees)
    yield from _left_out(a, b)


def _left_out(a: Snapshot, b: Snapshot) -> Iterator[Outcome]:
    """Settings that llama.cpp would use, and for which it takes a default without a word."""
    for (name, side), (other_name, other) in ((("B", b), ("A", a)), (("A", a), ("B", b))):
        own, theirs, kind = _as_in_gguf(side), _as_in_gguf(other), architecture(side)
        base, factor = theirs.get(names.ROPE_BASE), theirs.get(names.ROPE_FACTOR)
        lacked = []
        takes_usual = is_rotary(kind) and names.ROPE_BASE not in own
        if takes_usual and base and not _agree(base.value, _USUAL_ROPE_BASE):
            lacked.append((base, f"rotary base, so llama.cpp takes {_USUAL_ROPE_BASE:,}"))
        if factor and names.ROPE_FACTOR not in own and not _agree(factor.value, 1):
            is_in_tensors = any(entry.startswith("rope_f") for entry in side.entries)
            would_say = is_rotary(kind or architecture(other)) and (kind or names.ROPE_BASE in own)
            if would_say and not is_in_tensors:
                lacked.append((factor, "scaling of rotary positions"))
        for key, kinds in names.NEEDED_IN_GGUF.items():
            given = theirs.get(key) if key not in own and re.fullmatch(kinds, kind) else None
            if given and not _agree(given.value, 1):
                lacked.append((given, f"{kind}.{key}"))
        for given, what in lacked if side.metadata.get("general.type", "model") == "model" else ():
            values = ("", given.written)[:: 1 if name == "A" else -1]
            message = f"{name} has no {what}, but {given} in {other_name}. {_ANSWERS}"
            yield Change("setting", f"setting {given.key}", values[0], values[1], message)


def _of_configs(a: Snapshot, b: Snapshot, first: Settings, second: Settings) -> Iterator[Outcome]:
    unknown, relabelled = [], []
    for each in (each for each in _shared(first, second) if not each.agrees):
        has_null = each.a.value is None or each.b.value is None
        if each.what.startswith("id2label."):
            relabelled.append(each)
        elif each.what == "tie_word_embeddings":
            untied = b if each.a.value else a
            if not has_null and not any(map(_HEAD.search, untied.entries)):
                yield _change(each)
        elif names.HARMLESS.search(each.what):
            continue
        elif names.OFF_IF_NULL.search(each.what) or (
            not has_null and names.DECISIVE.search(each.what)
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


def _shared(first: Settings, second: Settings) -> Iterator[Setting]:
    return (Setting(what, given, second[what]) for what, given in first.items() if what in second)


def _agree(a: Plain, b: Plain) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_agree, a, b))
    if isinstance(a, list) != isinstance(b, list):  # One value for each layer, or one for all.
        many, one = (a, b) if isinstance(a, list) else (b, a)
        return isinstance(many, list) and bool(many) and all(_agree(each, one) for each in many)
    if (x := number_in(a)) is not None and (y := number_in(b)) is not None:
        return math.isclose(x, y, rel_tol=_FLOAT32_ERROR)
    first, second = (names.SYNONYMS.get(word, word) for word in (str(a).lower(), str(b).lower()))
    return first == second


def _of_gguf(snapshot: Snapshot) -> Settings:
    prefix = f"{architecture(snapshot)}."
    found = snapshot.metadata.items()
    return {k.removeprefix(prefix): Given(k, value) for k, value in found if k.startswith(prefix)}


def _of_config(snapshot: Snapshot) -> dict[str, Given]:
    """By the names that all versions of transformers have in common."""
    keys = [key for key in snapshot.metadata if key.startswith("config.")]
    keys.sort(key=lambda key: key.startswith("config.text_config."))
    found = {names.common_name(key): Given(key, snapshot.metadata[key]) for key in keys}
    if (switch := found.get("use_sliding_window")) and not switch.value:
        found = {k: v for k, v in found.items() if k not in ("sliding_window", "max_window_layers")}
    return found


def _of_file(snapshot: Snapshot, file: str) -> Settings:
    found = flattened(json_beside(snapshot, f"{file}.json"), file)
    return {key: Given(key, value) for key, value in found.items() if value is not None}


def _with_worked_out(found: dict[str, Given]) -> Settings:
    """With what converters compute from a config, under the names that `IN_GGUF` gives."""

    def number(key: str) -> float:
        return (number_in(found[key].value) if key in found else None) or 0.0

    width = number("head_dim") or number("hidden_size") / (
        number("num_attention_heads") or math.inf
    )
    # Where the kinds of layer have settings of their own, they have widths of their own too.
    is_one_kind = not any(key.startswith("rope.sliding_attention.") for key in found)
    if width and is_one_kind and 0 < (share := number("rope.partial_rotary_factor")) < 1:
        key = f"the rotary width that {found['rope.partial_rotary_factor'].key} gives"
        found["rotary_width"] = Given(key, int(width * share))
    if width >= 4 and 0 < (alpha := number("rope.alpha")) < 1e12 and number("rope.rope_theta"):
        base = number("rope.rope_theta") * alpha ** (width / (width - 2))
        found["rope.rope_theta"] = Given(f"the base that {found['rope.alpha'].key} gives", base)
    return found


def _as_in_gguf(snapshot: Snapshot) -> Settings:
    """Converters write 0 for what an architecture does not use."""
    is_gguf = architecture(snapshot)
    found = _of_gguf(snapshot) if is_gguf else _with_worked_out(_of_config(snapshot))
    return {
        what: found[key]
        for what, keys in names.IN_GGUF.items()
        for key in ([what] if is_gguf else reversed(keys.split()))
        if key in found and number_in(found[key].value)
    }
