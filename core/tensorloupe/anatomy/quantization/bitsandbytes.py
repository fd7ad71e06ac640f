"""bitsandbytes' weights: nf4 and fp4 in blocks, and int8 by row."""

import json
from math import prod

import numpy as np

from tensorloupe.anatomy.quantization.arrays import (
    FLOAT32,
    Misfit,
    along,
    floats,
    held,
    present,
    require,
    spread,
    unpacked,
)
from tensorloupe.anatomy.quantization.levels import gaps_around, looked_up
from tensorloupe.anatomy.quantization.linear import scaled
from tensorloupe.anatomy.quantization.scheme import Packing, decoded, type_of
from tensorloupe.anatomy.weight import Allowance, Weight
from tensorloupe.formats.common import limits
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import Array, Kind, convert, kind_of
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Snapshot

_STATE = ".quant_state.bitsandbytes__"
_STATES = (f"{_STATE}nf4", f"{_STATE}fp4")
_PARTS = (".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map")
_STATE_BYTES = 4096


def packing(snapshot: Snapshot, name: str) -> Packing | None:
    if name.endswith("SCB"):
        weight = f"{name.removesuffix('SCB')}weight"
        return Packing("bitsandbytes", weight) if type_of(snapshot, weight) == "int8" else None
    # The codes may be stored in any type, even a float, so that they can be sharded with others.
    weight = name.removesuffix(".absmax")
    states = present(snapshot, weight, *_STATES)
    if weight in snapshot.entries and (states or f"{weight}.quant_map" in snapshot.entries):
        return Packing("bitsandbytes", weight, [name, *states])
    return None


def decode(snapshot: Snapshot, name: str) -> Weight:
    if name.endswith("SCB"):
        return _eight_bits(snapshot, name)
    states = present(snapshot, name.removesuffix(".absmax"), *_STATES)
    require(states)
    return _four_bits(snapshot, states[0])


def _four_bits(snapshot: Snapshot, state: str) -> Weight:
    """Reads the state and the tables of levels, which are a few hundred bytes."""
    name, _, kind = state.rpartition(_STATE)
    shape, block, nested_block, offset = _parsed(held(snapshot, state))
    flat = (prod(shape),)
    codes = unpacked(reshape(held(snapshot, name), (-1,)), 0, 4, flat[0], order=(1, 0))
    levels = _levels(held(snapshot, f"{name}.quant_map"), 16)
    scales = held(snapshot, f"{name}.absmax", 1)
    level, gap = looked_up(codes, levels), looked_up(codes, gaps_around(levels))
    doubt = floats(np.zeros_like, scales)
    if f"{name}.nested_absmax" in snapshot.entries:
        require(scales.dtype == np.uint8)
        table = _levels(held(snapshot, f"{name}.nested_quant_map"), 256)
        outer = spread(held(snapshot, f"{name}.nested_absmax"), scales.shape, (nested_block,))
        doubt = floats(np.multiply, looked_up(scales, gaps_around(table)), outer)
        scales = floats(lambda q, s: q * s + offset, looked_up(scales, table), outer)
    scales, doubt = (spread(each, flat, (block,)) for each in (scales, doubt))
    array = floats(np.multiply, level, scales, type_name=kind, bits=4)
    steps = floats(
        lambda g, q, s, d: g * np.abs(s) + d * (np.abs(q) + g), gap, level, scales, doubt
    )
    companions = (*present(snapshot, name, *_PARTS), state)
    allowance = Allowance(reshape(steps, shape), 0.6)  # The weight may have been cast first.
    return decoded(name, name, reshape(array, shape), allowance, "bitsandbytes", companions)


def _eight_bits(snapshot: Snapshot, maxima: str) -> Weight:
    stem = maxima.removesuffix("SCB")
    name = f"{stem}weight"
    codes, largest = held(snapshot, name, 2), held(snapshot, maxima, 1)
    require(codes.dtype == np.int8 and largest.size == codes.shape[0])
    if f"{name}_format" in snapshot.entries:  # Other layouts are tiled for one kind of GPU.
        layout = held(snapshot, f"{name}_format")
        require(layout.size == 1 and not layout.values().any())
    scales = spread(along(floats(lambda s: s / 127, largest), 0, 2), codes.shape)
    allowance = Allowance(scales, 0.7)  # The weight is cast to float16 first.
    companions = present(snapshot, stem, "SCB", "weight_format")
    return decoded(name, name, scaled(codes, scales), allowance, "bitsandbytes", companions)


def _parsed(state: LazyArray) -> tuple[Shape, int, int, float]:
    """The shape, the sizes of a block of weights and of a block of scales, and the scales' mean."""
    require(state.dtype == np.uint8 and state.size <= _STATE_BYTES)
    try:
        fields = json.loads(state.values().tobytes())
        shape = tuple(fields["shape"])
        blocks = fields["blocksize"], fields.get("nested_blocksize", 256)
        offset = float(fields.get("nested_offset", 0))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise Misfit from None
    require(len(shape) <= limits.RANK)
    require(all(type(number) is int and 0 < number < 2**62 for number in (*shape, *blocks)))
    return shape, *blocks, offset


def _levels(table: LazyArray, count: int) -> Array:
    require(table.shape == (count,) and kind_of(table.dtype) is Kind.FLOAT)
    levels = convert(table.values(), FLOAT32)
    require(np.isfinite(levels).all())
    return levels
