"""A value for each input of a graph."""

import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array, DType, is_integral
from tensorloupe.tracing.runtimes.feeds import IDS, MASK, POSITIONS, Feed

_PAST = re.compile(r"past(_key_values)?(?=[._])")
_MADE_UP = (MASK, POSITIONS, "cache_position", "token_type_ids", "use_cache_branch")


def is_cache(name: str) -> bool:
    return _PAST.match(name) is not None


def cache_from(inputs: Sequence[Any], arrays: Mapping[str, Array]) -> dict[str, Array]:
    """What the next pass takes from this one. Nothing, unless all of it is there."""
    made = {i.name: _PAST.sub("present", i.name) for i in inputs if is_cache(i.name)}
    is_whole = all(name in arrays for name in made.values())
    return {name: arrays[output] for name, output in made.items()} if is_whole else {}


def slots_of(inputs: Sequence[Any], feed: Feed, model: str) -> dict[str, str]:
    """For each input of the graph, the name of what it is given."""
    slots = {each.name: each.name for each in inputs}
    lacking = [n for n in slots if n not in (*feed.inputs, *_MADE_UP) and not is_cache(n)]
    spare = [name for name in feed.inputs if name not in (*slots, *_MADE_UP)]
    if len(lacking) == len(spare) == 1:
        declared = next(each for each in inputs if each.name == lacking[0])
        if is_integral(_dtype(declared)) == is_integral(feed.inputs[spare[0]].dtype):
            return slots | {lacking[0]: spare[0]}
    if lacking:
        raise Error(
            f"{model} takes {text.listed(lacking)}, but there is only "
            f"{text.listed(list(feed.inputs))} to give it. Record its source model with "
            "tensorloupe.trace, and give that to --like."
        )
    return slots


def value_for(declared: Any, slot: str, feed: Feed, model: str) -> Array:
    kind = declared.type.tensor_type
    lengths = [axis.dim_value or None for axis in kind.shape.dim]
    values = feed.inputs[slot] if slot in feed.inputs else _made_up(slot, lengths, feed, model)
    if len(lengths) == values.ndim - 1 and len(values) == 1:
        values = values[0]
    fits = len(lengths) == values.ndim and all(
        length in (None, given) for length, given in zip(lengths, values.shape, strict=True)
    )
    if kind.HasField("shape") and not fits:
        wanted = " × ".join("any" if length is None else str(length) for length in lengths)
        raise Error(
            f"{model} takes {declared.name} only as {wanted}, not as {text.shape(values.shape)}."
        )
    return np.asarray(values, _dtype(declared), order="C")


def _dtype(declared: Any) -> DType:
    code = declared.type.tensor_type.elem_type
    dtype: DType = import_module("onnx").helper.tensor_dtype_to_np_dtype(code)
    return dtype


def _made_up(slot: str, lengths: Sequence[int | None], feed: Feed, model: str) -> Array:
    if IDS not in feed.inputs:
        raise Error(f"{model} takes {slot}, which the trace does not hold.")
    rows, count = feed.inputs[IDS].shape
    positions = np.arange(feed.past, feed.past + count)
    usual: dict[str, Array] = {
        MASK: np.ones((rows, feed.past + count)),
        POSITIONS: np.tile(positions, (rows, 1)),
        "cache_position": positions,
        "token_type_ids": np.zeros((rows, count)),
        "use_cache_branch": np.array([feed.past > 0]),
    }
    if slot in usual:
        return usual[slot]
    # An empty cache. Of its free axes, the first is the batch's if there is more than one.
    free = [axis for axis, length in enumerate(lengths) if length is None]
    shape = [length or 0 for length in lengths]
    if len(free) > 1:
        shape[free[0]] = rows
    return np.zeros(shape)
