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
)
from tensorloupe.anatomy.quantization.levels import gaps_around, looked_up, uneven
from tensorloupe.anatomy.quantization.linear import scaled
from tensorloupe.anatomy.quantization.packed import in_blocks
from tensorloupe.anatomy.quantization.scheme import Packing, decoded, in_shape, type_of
from tensorloupe.anatomy.weight import Allowance, Weight
from tensorloupe.formats.common import limits
from tensorloupe.tensor.arrays.lazy import LazyArray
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
    codes = in_blocks(held(snapshot, name), prod(shape), block)
    levels = _levels(held(snapshot, f"{name}.quant_map"), 16)
    scales = held(snapshot, f"{name}.absmax", 1)
    units = scales
    if f"{name}.nested_absmax" in snapshot.entries:
        require(scales.dtype == np.uint8)
        table = _levels(held(snapshot, f"{name}.nested_quant_map"), 256)
        outer = spread(held(snapshot, f"{name}.nested_absmax"), scales.shape, (nested_block,))
        doubt = floats(np.multiply, looked_up(scales, gaps_around(table)), outer)
        scales = floats(lambda q, s: q * s + offset, looked_up(scales, table), outer)
        # A scale's own error counts most at the level that is largest beside its gap.
        reach = 1 + float(np.max(np.abs(levels) / gaps_around(levels).clip(2**-8)))
        units = floats(lambda s, d: np.abs(s) + reach * d, scales, doubt)

    def decode(by: LazyArray) -> tuple[LazyArray, Allowance]:
        by = spread(along(by, 0, len(codes.shape)), codes.shape, (1, block)[-len(codes.shape) :])
        # The weight may have been cast first.
        return in_shape(*uneven(codes, levels, by, 0.6, kind, 4), shape)

    companions = (*present(snapshot, name, *_PARTS), state)
    return decoded(name, name, decode(scales)[0], decode(units)[1], "bitsandbytes", companions)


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
