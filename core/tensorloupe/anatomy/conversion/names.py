"""Which tensor of a GGUF file a framework's name stands for, by llama.cpp's own tables."""

import re
from collections import defaultdict
from collections.abc import Container, Mapping
from functools import cache

from tensorloupe.anatomy.names.patterns import split_at_counters

_SUFFIX = re.compile(r"\.(weight|bias)$")
TEXT_MODEL = re.compile(r"(?<![^.])(language_model|text_model|llm)\.")
"""Where a model of several senses keeps the part that GGUF holds."""
_WRAPPER = re.compile(rf"{TEXT_MODEL.pattern}|(?<![^.])(thinker|_fp32_params)\.")


def targets_of(name: str, architecture: str, present: Container[str]) -> list[str]:
    """Those that the file has. One name may stand for several, each in other architectures."""
    name = _WRAPPER.sub("", name)
    suffix = found[0] if (found := _SUFFIX.search(name)) else ""
    pieces = split_at_counters(name.removesuffix(suffix))
    layer = pieces[1] if pieces[1:] else ""
    path = "".join([pieces[0], "{bid}" * bool(layer), *pieces[2:]])
    own = _used_by(architecture)
    inner = path.partition(".")[2]
    for spelling in (path, f"model.{path}", inner, f"backbone.{inner}"):
        known = _table().get(spelling, ())
        # An architecture that is newer than the tables takes its names from among all of them.
        for stems in ([stem for stem in known if stem in own], known):
            names = (
                s.format(bid=layer) + end for s in stems for end in (suffix, suffix or ".weight")
            )
            if there := [each for each in dict.fromkeys(names) if each in present]:
                return there
    return []


@cache
def _table() -> Mapping[str, list[str]]:
    from gguf import TENSOR_NAMES, TensorNameMap

    table = defaultdict(list)
    for mappings in (TensorNameMap.mappings_cfg, TensorNameMap.block_mappings_cfg):
        for tensor, paths in mappings.items():
            for path in paths if tensor in TENSOR_NAMES else ():
                table[path].append(TENSOR_NAMES[tensor])
    return dict(table)


@cache
def _used_by(architecture: str) -> frozenset[str]:
    from gguf import MODEL_ARCH_NAMES, MODEL_TENSORS, TENSOR_NAMES

    known = (key for key, name in MODEL_ARCH_NAMES.items() if name == architecture)
    return frozenset(TENSOR_NAMES[each] for key in known for each in MODEL_TENSORS.get(key, ()))
