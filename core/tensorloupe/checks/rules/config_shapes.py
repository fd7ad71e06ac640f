"""Shapes that contradict `config.json`, for the architectures whose conventions are known."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from tensorloupe.anatomy.axes import SHAPING, Axis, Layout
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.settings.settings import Given
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.checks.measurement import Measured
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.regions import Shape

_Wanted: TypeAlias = tuple[Layout | None, tuple[Axis, ...], Shape]
"""The config that describes a tensor, its axes there, and their lengths."""

_CONV1D = re.compile(r"\.(c_attn|q_attn|c_proj|c_fc)\.weight$")
"""Some quantizers make a Linear of such a layer, which has its axes the other way round."""


def config_shapes(tensors: Sequence[Measured], model: Model) -> Iterator[Finding]:
    """One finding for each set of the config's values that shapes contradict."""
    layouts = [layout for layout in _configs(model) if layout.sizes]
    yield from (finding for each in layouts for finding in _unusable(each))
    faults, surplus = defaultdict(list), defaultdict(list)
    lasts = {layout: _layer_count(layout) for layout in model.layouts.values()}
    for tensor, (layout, axes, expected) in _described(tensors if layouts else (), model):
        if not (axes and layout):
            continue
        name, shape, layer = tensor.name, tensor.entry.array.shape, tensor.part.layer
        if layer is not None and layer >= lasts[layout]:
            surplus[layout].append(name)
        if shape == expected or not (all(expected) and tensor.entry.array.size):
            continue
        if not (tensor.entry.decoded_from and shape == expected[::-1] and _CONV1D.search(name)):
            wrong = [a for at, a in enumerate(axes) if shape[at : at + 1] != (a.length,)]
            keys = {_told(layout, given) for axis in wrong or axes for given in axis.rests_on}
            faults[layout, tuple(sorted(keys))].append((name, shape, expected))
    for (layout, told), found in faults.items():
        name, shape, expected = found[0]
        others = f" (with {text.counted(len(found) - 1, 'more tensor')})" if found[1:] else ""
        cause = "a config from another model, or a resize that was not saved to it"
        if shape == expected[::-1]:
            cause = "a conversion that missed a transposition"
        elif len(shape) == 1 < len(expected):
            cause = "FSDP, which left one rank's flat shard in the file"
        message = (
            f"{name} contradicts {layout.settings.file}{others}: it is "
            f"{text.shape(shape)}, but {' and '.join(told)}, which makes it "
            f"{text.shape(expected)}. That usually comes from {cause}."
        )
        yield Finding("config_shape", "warning", tuple(name for name, _, _ in found), message)
    for layout, names in surplus.items():
        message = (
            f"{names[0]} lies beyond the last layer of {layout.settings.file}, where "
            f"{_told(layout, layout.sizes[Term.LAYERS])}, and would not be loaded. That usually "
            "comes from a config of a smaller model."
        )
        yield Finding("config_shape", "warning", tuple(names), message)


def unchecked_configs(weights: Sequence[Measured], model: Model) -> Iterator[str]:
    """A sentence for each config that some of these weight matrices were not held against."""
    layouts = _configs(model)
    described = (each for _, each in _described(weights if layouts else (), model))
    left = Counter(layout for layout, axes, lengths in described if not (axes and all(lengths)))
    for layout in layouts:
        if count := left[layout]:
            kind = layout.settings.model_type or "this model"
            unknown = "the layout" if layout.sizes else f"the architecture of {kind}"
            shapes = text.counted(count, "tensor's shape was", "tensors' shapes were")
            yield f"{shapes} not held against {layout.settings.file}, since {unknown} is not known."


def _described(tensors: Sequence[Measured], model: Model) -> Iterator[tuple[Measured, _Wanted]]:
    """It is worked out once for a tensor and its like in the other layers and experts."""
    known: dict[object, _Wanted] = {}
    for tensor in tensors:
        name, entry, reading = tensor.name, tensor.entry, tensor.part.reading
        layout = model.layout_of(name)
        kin = layout, reading, entry.array.dtype, entry.packed, entry.is_operand, entry.is_share
        if (wanted := known.get(kin)) is None:
            axes = model.axes(name, reading)
            wanted = known[kin] = layout, axes, tuple(axis.length for axis in axes)
        yield tensor, wanted


def _layer_count(layout: Layout) -> float:
    layers = layout.sizes.get(Term.LAYERS)
    return layers.whole + layout.settings.count(Term.DRAFT_LAYERS) if layers else math.inf


def _configs(model: Model) -> list[Layout]:
    return [] if model.settings.architecture else list(model.layouts.values())


def _unusable(layout: Layout) -> Iterator[Finding]:
    settings = layout.settings
    for key in (key for term in (*SHAPING, Term.LAYERS) for key in term.in_config):
        if isinstance(value := settings[key], str | float) and not Given(key, value).whole:
            message = f"{key} is {value!r} in {settings.file}, so no shape is held against it."
            yield Finding("config_shape", "info", (), message)


def _told(layout: Layout, given: Given) -> str:
    return f"{given.key.removeprefix(layout.settings.prefix)} is {given.whole:,}"
