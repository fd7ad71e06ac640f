"""LoRA on a stack of experts, which the base's file may keep stacked or apart."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.adapters.arrays import Change, Dot, added
from tensorloupe.anatomy.adapters.methods.site import Misfit, Refused, Site, fit
from tensorloupe.anatomy.adapters.methods.starts import STARTS
from tensorloupe.anatomy.adapters.targets import Targets
from tensorloupe.anatomy.transforms import transform
from tensorloupe.tensor.arrays.views import select, transpose
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.regions import Shape

_PIECES = {
    "gate_up_proj": (("gate_proj", "up_proj"), ("w1", "w3")),
    "down_proj": (("down_proj",), ("w2",)),
    "up_proj": (("up_proj",),),
}
"""What transformers joins, row after row, for each expert of a stack."""
_TURNED = ("gpt_oss", "aria", "aria_text", "ergo", "openai_privacy_filter")
"""Their experts say `is_transposed`."""
_KNOWN_SINCE = (0, 22)
"""From this release on, PEFT is known to turn no others. Early ones turned all."""


class Stack(NamedTuple):
    parameter: str
    shape: Shape
    whole: str = ""
    """The base's weight, if it is stacked there."""
    apart: Sequence[Sequence[str]] = ()
    """Otherwise the pieces of each expert."""


def stacks_at(site: Site, targets: Targets) -> list[Stack]:
    """Those of the module's parameters that the options may mean."""
    names = dict.fromkeys(site.options.parameters_in(site.key))
    if names or site.key.endswith("experts"):
        names |= dict.fromkeys(_PIECES)
    return [stack for name in names if (stack := _stack(site.module.path, name, targets))]


def on_stack(
    site: Site, stacks: Sequence[Stack], others: Sequence[Site], targets: Targets
) -> Iterator[tuple[str, Change]]:
    """PEFT's keys do not name the parameter, so the shapes must. `others` are like modules."""
    fitting = [(stack, ways) for stack in stacks if (ways := _ways(site, stack))]
    if not fitting:
        raise Misfit
    if fitting[1:]:
        raise Refused("it is not known which of a module's parameters each factor is for.")
    ((stack, ways),) = fitting
    if ways[1:]:
        told = {w[0] for other in others for s in stacks if len(w := _ways(other, s)) == 1}
        ways = list(told) if len(told) == 1 else [_is_turned(site, targets)]
    change = stacked(replace(site, key=f"{site.key}.{stack.parameter}"), stack.shape[0])
    if ways[0]:
        change = change.viewed(partial(transpose, order=(0, 2, 1)))
    if stack.whole:
        yield stack.whole, change
    for expert, names in enumerate(stack.apart):
        rows = stack.shape[1] // len(names)
        for at, name in enumerate(names):
            piece = expert, slice(at * rows, (at + 1) * rows)
            yield name, change.viewed(partial(select, key=piece))


def stacked(site: Site, count: int) -> Change:
    """Of the shape [experts, outputs, inputs], from PEFT's two matrices or llama.cpp's stacks."""
    if {*site.module.parts} != {"up", "down"} or site.options["init_lora_weights"] in (*STARTS,):
        raise Refused("the adapter changes stacked experts by more than plain LoRA.")
    b, a = site.array("up").shape, site.array("down").shape
    is_apart = len(b) == 3
    rank = b[-1] if is_apart else b[-1] // count
    rows, columns = b[-2], a[-1]
    fit(not is_apart or (b[0], *a) == (count, count, rank, columns))
    up, down, scale = site.matrix("up"), site.matrix("down"), site.scale(rank)

    def update(dot: Dot, e: slice, i: slice, j: slice) -> Array:
        if is_apart:
            left = up().reshape(count, rows, rank)
        else:
            left = np.moveaxis(up().reshape(rows, rank, count), 2, 0)
        return dot(scale * left[e, i], down().reshape(count, rank, columns)[e, :, j])

    return added(transform("lora", rank=rank, scale=scale), (count, rows, columns), update)


def _stack(path: str, parameter: str, targets: Targets) -> Stack | None:
    if whole := targets.find(f"{path}.{parameter}"):
        shape = targets.weights[whole].array.shape
        return Stack(parameter, shape, whole) if len(shape) == 3 else None
    for pieces in _PIECES.get(parameter, ()):
        if parameter == "up_proj" and targets.find(f"{path}.0.gate_proj.weight"):
            return None
        apart: list[list[str]] = []
        while True:
            found = [targets.find(f"{path}.{len(apart)}.{piece}.weight") for piece in pieces]
            if not all(found):
                break
            apart.append(list(filter(None, found)))
        shapes = {targets.weights[name].array.shape for names in apart for name in names}
        if len(shapes) == 1 and len(shape := shapes.pop()) == 2:
            return Stack(parameter, (len(apart), len(pieces) * shape[0], shape[1]), apart=apart)
    return None


def _ways(site: Site, stack: Stack) -> list[bool]:
    """Whether the update is turned, for each way in which it fits."""
    if not (site.has("up") and site.has("down") and all(stack.shape)):
        return []
    b, a = site.array("up").shape, site.array("down").shape
    if not len(b) == len(a) == 2 or b[1] != a[0] or b[1] % stack.shape[0]:
        return []
    made = {False: (b[0], a[1]), True: (a[1], b[0])}
    return [turned for turned, shape in made.items() if shape == stack.shape[1:]]


def _is_turned(site: Site, targets: Targets) -> bool:
    if (model_type := targets.settings.model_type) in _TURNED:
        return True
    numbers = str(site.options["peft_version"]).split(".")[:2]
    is_known = all(each.isdecimal() and len(each) < 9 for each in numbers)
    if model_type and is_known and tuple(map(int, numbers)) >= _KNOWN_SINCE:
        return False
    raise Refused("the experts are square, and it is not known which way round the update goes.")
