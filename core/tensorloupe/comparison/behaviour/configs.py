"""Two `config.json` files, held against each other as transformers would load them."""

from collections.abc import Iterator, Mapping

from tensorloupe.anatomy.companions import bytes_beside, is_at_home, json_beside
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.reading import suggests
from tensorloupe.anatomy.names.vocabulary import Hint
from tensorloupe.anatomy.settings import keys
from tensorloupe.anatomy.settings.defaults import defaults_of
from tensorloupe.anatomy.settings.settings import Given
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.comparison.behaviour.changes import Outcome, Unchecked
from tensorloupe.comparison.behaviour.values import (
    Setting,
    agree,
    differing,
    left_out,
    set_on_one_side,
)
from tensorloupe.tensor import text
from tensorloupe.tensor.snapshot import Plain

_USUAL: dict[str, Plain] = {
    "rope.rope_theta": 10_000,
    "rope.rope_type": "default",
    "rope.factor": 1,
}
_TIED = "tie_word_embeddings"


def configs(a: Model, b: Model) -> Iterator[Outcome]:
    if _has_config(a) and _has_config(b):
        yield from _on_both_sides(a, b)
        yield from _on_one_side("B", b, a)
        yield from _on_one_side("A", a, b)
    elif is_at_home(a.snapshot) and is_at_home(b.snapshot):
        written = [bytes_beside(side.snapshot, "config.json") for side in (a, b)]
        for side in (a, b) if written[0] != written[1] else ():
            json_beside(side.snapshot, "config.json")  # If it is there, it cannot be read.
        if (_has_config(a) or _has_config(b)) and not (a.is_adapter or b.is_adapter):
            has = "A" if _has_config(a) else "B"
            yield Unchecked(f"Only {has} has a config.json, so no setting was compared.")


def _has_config(model: Model) -> bool:
    """An exported file keeps only those of its source's settings that are text."""
    stated = model.settings.stated.values()
    is_remnant = all(isinstance(given.value, str) for given in stated)
    return bool(stated) and not (is_remnant and not is_at_home(model.snapshot))


def _on_both_sides(a: Model, b: Model) -> Iterator[Outcome]:
    unknown, relabelled = [], []
    for each in differing(a.settings.stated, b.settings.stated):
        has_null = each.a.value is None or each.b.value is None
        if each.what.startswith("id2label."):
            relabelled.append(each)
        elif each.what == _TIED:
            if not (has_null or _has_head(b if each.a.value else a)):
                yield each.change
        elif keys.HARMLESS.search(each.what):
            continue
        elif keys.OFF_IF_NULL.search(each.what) or (
            not has_null and keys.DECISIVE.search(each.what)
        ):
            yield each.change
        elif not has_null:  # Null asks for the default, which newer versions write out.
            unknown.append(each.a.key)
    yield from (each.change for each in relabelled[:1])
    if unknown:
        verb = "differ" if unknown[1:] else "differs"
        yield Unchecked(f"{text.listed(unknown, 3)} {verb}. Whether that matters is not known.")


def _on_one_side(name: str, lacking: Model, having: Model) -> Iterator[Outcome]:
    """Versions of transformers differ in which defaults they write out, so only others count."""
    own, theirs = lacking.settings.stated, having.settings.stated
    renamed = [given.value for key, given in own.items() if key not in theirs]
    unknown = []
    for key, given in theirs.items():
        if key in own or keys.HARMLESS.search(key):
            continue
        defaults, inner = _defaults(lacking, key)
        if key == "rope.factor" and not agree(given.value, (defaults or {}).get(key, 1)):
            sides = (Given(given.key, None), given)[:: 1 if name == "A" else -1]
            yield Setting(key, *sides).change
        elif key == "id2label.0" and given.value != "LABEL_0":
            yield left_out(name, given, "labels")
        elif given.value is None and not keys.OFF_IF_NULL.search(key):
            continue
        elif key == Term.KEY_HEADS.in_config[0] and inner not in (defaults or {}):
            if lacking.settings.count(Term.HEADS) not in (0, given.whole) and defaults is not None:
                yield left_out(name, given, f"{key}, so it takes as many as there are heads")
        elif defaults is None:
            if key in _USUAL and not agree(given.value, _USUAL[key]):
                unknown.append(given.key)
        elif inner in defaults and not agree(given.value, defaults[inner]):
            is_moved = not isinstance(given.value, bool | None) and given.value in renamed
            if not (is_moved or (key == _TIED and _is_tied_alike(given, lacking, having))):
                taken = Given(key, defaults[inner]).written
                yield left_out(name, given, f"{key}, so transformers takes {taken}")
    if unknown:
        yield set_on_one_side(unknown)


def _defaults(model: Model, key: str) -> tuple[Mapping[str, Plain] | None, str]:
    """Those of the config or sub-config that the key is in, and its name there."""
    part, _, inner = key.partition("_config.")
    kind = model.settings.stated.get(f"{part}_config.model_type" if inner else "model_type")
    is_stock = kind is not None and model.settings["auto_map.AutoConfig"] is None
    return defaults_of(str(kind.value)) if kind and is_stock else None, inner or key


def _is_tied_alike(given: Given, lacking: Model, having: Model) -> bool:
    """A model of several parts keeps that key in another place in each version."""
    is_nested = lacking.settings["text_config.model_type"] is not None
    return is_nested or _has_head(lacking if given.value else having)


def _has_head(model: Model) -> bool:
    return any(suggests(name, Hint.HEAD) for name in model.snapshot.entries)
