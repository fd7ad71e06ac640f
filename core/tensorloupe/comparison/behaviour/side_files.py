"""The settings in a folder's other files: for generation, preprocessing and pooling."""

from collections.abc import Iterator, Mapping

from tensorloupe.anatomy.companions import json_beside, list_beside
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.settings import keys
from tensorloupe.anatomy.settings.settings import Given
from tensorloupe.comparison.behaviour.changes import Outcome, Unchecked
from tensorloupe.comparison.behaviour.values import differing
from tensorloupe.formats.common.documents import flattened
from tensorloupe.tensor.snapshot import Plain, Snapshot

_PROCESSORS = ("feature_extractor", "image_processor")
_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


def generation(a: Model, b: Model) -> Iterator[Outcome]:
    first, second = _generation(a), _generation(b)
    samples = any(side["do_sample"].value for side in (first, second))
    for each in differing(first, second):
        is_set = keys.SAMPLING.get(each.what) not in (each.a.value, each.b.value)
        if samples or is_set or each.what not in keys.SAMPLING:
            yield each.change


def preprocessing(a: Model, b: Model) -> Iterator[Outcome]:
    first, second = _preprocessing(a.snapshot), _preprocessing(b.snapshot)
    if bool(first) != bool(second):
        has = "A" if first else "B"
        yield Unchecked(f"Only {has} says how its inputs are prepared, so that was not compared.")
    yield from (each.change for each in differing(first, second))


def pooling(a: Model, b: Model) -> Iterator[Outcome]:
    """Of sentence-transformers, whose modules turn a model's outputs into one vector."""
    first, second = _pooling(a.snapshot), _pooling(b.snapshot)
    if bool(first) != bool(second):
        has = "A" if first else "B"
        yield Unchecked(f"Only {has} has a modules.json, so the pooling was not compared.")
    yield from (each.change for each in differing(first, second))


def _generation(model: Model) -> Mapping[str, Given]:
    """Without that file, transformers takes them from the config."""
    own = _given(json_beside(model.snapshot, "generation_config.json"), "generation_config")
    given = own or model.settings.stated
    found = {key: Given(f"generation_config.{key}", it) for key, it in keys.GENERATION.items()}
    wanted = (*keys.GENERATION, *keys.GENERATION_IF_SET)
    return found | {k: given[k] for k in wanted if k in given and given[k].value not in (None, [])}


def _preprocessing(snapshot: Snapshot) -> Mapping[str, Given]:
    found = _given(json_beside(snapshot, "preprocessor_config.json"), "preprocessor_config")
    whole = json_beside(snapshot, "processor_config.json")
    for part in _PROCESSORS:
        if isinstance(whole.get(part), dict):
            found |= _given(whole[part], f"processor_config.{part}")
    return {key: given for key, given in found.items() if keys.PREPROCESSING.match(key)}


def _pooling(snapshot: Snapshot) -> Mapping[str, Given]:
    if not (modules := list_beside(snapshot, "modules.json")):
        return {}
    kinds = [str(each.get("type")).rpartition(".")[2] for each in modules]
    found = {"modules": Given("the list of modules", ", ".join(kinds))}
    for module in (each for each, kind in zip(modules, kinds, strict=True) if kind == "Pooling"):
        if config := json_beside(snapshot, f"{module.get('path')}/config.json"):
            found["pooling"] = Given("the pooling", ", ".join(_modes(config)))
    return found


def _modes(config: Mapping[str, Plain]) -> list[str]:
    """Older versions write a flag for each mode, and newer ones its name."""
    if named := config.get("pooling_mode"):
        return sorted(map(str, named)) if isinstance(named, list) else [str(named)]
    flags = (k.removeprefix("pooling_mode_") for k, on in config.items() if "mode_" in k and on)
    return sorted(_POOLINGS.get(flag, flag.removesuffix("_tokens")) for flag in flags)


def _given(document: Mapping[str, object], file: str) -> dict[str, Given]:
    found = flattened(document).items()
    return {key: Given(f"{file}.{key}", value) for key, value in found if value is not None}
