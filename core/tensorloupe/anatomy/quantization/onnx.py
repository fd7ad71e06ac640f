"""ONNX Runtime's quantized weights."""

import numpy as np

from tensorloupe.anatomy.quantization.arrays import (
    FLOAT32,
    along,
    floats,
    held,
    present,
    require,
    spread,
)
from tensorloupe.anatomy.quantization.levels import uneven
from tensorloupe.anatomy.quantization.linear import nearest, scaled
from tensorloupe.anatomy.quantization.packed import in_blocks
from tensorloupe.anatomy.quantization.scheme import decoded, in_shape
from tensorloupe.anatomy.weight import Allowance, Weight
from tensorloupe.formats.common.code_levels import NF4_LEVELS
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape, transpose
from tensorloupe.tensor.dtypes import is_integral
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry, Snapshot, Trait

_BY_COLUMN = ("MatMul", "Attention", "LSTM")
_BIAS_INPUT = {"QLinearConv": 8, "QGemm": 6}
_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_BNB_LEVELS = {0: ("fp4", (*_FP4, *(-level for level in _FP4))), 1: ("nf4", NF4_LEVELS)}
"""By MatMulBnb4's `quant_type`."""


def decode(snapshot: Snapshot, name: str) -> Weight:
    if name.endswith("_Bnb4"):
        return _four_bits(snapshot, name)
    if name.endswith("_scale"):
        require(Trait.ONNX in snapshot.traits)
        return _linear(snapshot, name.removesuffix("_scale"))
    return (_linear if name.endswith("_quantized") else _in_blocks)(snapshot, name)


def _linear(snapshot: Snapshot, name: str) -> Weight:
    plain_name = name.removesuffix("_quantized")
    stem = name if f"{name}_scale" in snapshot.entries else plain_name  # A bias has longer names.
    companions = present(snapshot, stem, "_scale", "_zero_point")
    codes, entry = held(snapshot, name), snapshot.entries[name]
    require(is_integral(codes.dtype))
    if f"{stem}_scale" in companions:
        scales, *zeros = (_spread(held(snapshot, each), entry) for each in companions)
    else:
        scales, zeros = _scales_of_bias(snapshot, name), []
    array = scaled(codes, scales, zeros[0] if zeros else 0)
    allowance = nearest(scales, min(codes.backing.bits, 16))
    if codes.backing.bits > 16:  # Such codes are finer than float32.
        allowance = Allowance(floats(lambda s, x: np.abs(s) + np.abs(x) * 2**-20, scales, array))
    return decoded(name, plain_name, array, allowance, "ONNX", companions)


def _in_blocks(snapshot: Snapshot, name: str) -> Weight:
    """A weight of int4 for DequantizeLinear or GatherBlockQuantized."""
    stem, bits = name[:-3], int(name[-1])
    companions = present(snapshot, stem, "_scales", "_zero_points")
    codes, block = held(snapshot, name), _block_of(snapshot.entries[name])
    require(is_integral(codes.dtype) and f"{stem}_scales" in companions)
    require(codes.dtype != np.uint8 or len(codes.shape) != 3)  # That is a MatMulNBits's.
    scales, *zeros = (spread(held(snapshot, each), codes.shape, block) for each in companions)
    array = scaled(codes, scales, zeros[0] if zeros else 0, bits=bits)
    allowance = nearest(scales, bits, worst=1.01)  # The range is lopsided, so one end is clipped.
    return decoded(name, stem.removesuffix("_DQ"), array, allowance, "ONNX", companions)


def _four_bits(snapshot: Snapshot, name: str) -> Weight:
    """The weight of a MatMulBnb4, whose shape and levels only its node tells."""
    stem, node = name.removesuffix("_Bnb4"), snapshot.entries[name].feeds
    given = node.attributes if node else {}
    outputs, inputs, block = (given.get(key, 0) for key in ("N", "K", "block_size"))
    require(min(outputs, inputs, block) > 0 and given.get("quant_type") in _BNB_LEVELS)
    kind, table = _BNB_LEVELS[given["quant_type"]]
    levels = np.array(table, FLOAT32)
    codes = in_blocks(held(snapshot, name, 1), outputs * inputs, block)
    rank, parts = len(codes.shape), (f"{stem}_absmax",)
    scales = spread(along(held(snapshot, parts[0], 1), 0, rank), codes.shape, (1, block)[-rank:])
    values, allowance = in_shape(*uneven(codes, levels, scales, 0.6, kind, 4), (outputs, inputs))
    array, steps = (transpose(each, (1, 0)) for each in (values, allowance.steps))
    return decoded(name, stem, array, allowance._replace(steps=steps), "ONNX", parts)


def _scales_of_bias(snapshot: Snapshot, name: str) -> LazyArray:
    """An integer operation's bias has no scale of its own, but its input's times its weight's."""
    entry = snapshot.entries[name]
    op, inputs, _ = entry.feeds or ("", (), {})
    require(op in _BIAS_INPUT and inputs[_BIAS_INPUT[op] :][:1] == (name,))
    return floats(np.multiply, *(_spread(held(snapshot, inputs[at]), entry) for at in (1, 4)))


def _block_of(entry: Entry) -> Shape | None:
    """What one scale covers, where the node tells."""
    op, _, given = entry.feeds or ("", (), {})
    size, rank = given.get("block_size", 0), len(entry.array.shape)
    if op not in ("DequantizeLinear", "GatherBlockQuantized") or size < 1 or not rank:
        return None
    blocked = given.get("axis", given.get("quantize_axis", 1)) % rank
    return tuple(size if axis == blocked else 1 for axis in range(rank))


def _spread(scales: LazyArray, entry: Entry) -> LazyArray:
    shape = entry.array.shape
    if len(scales.shape) == 2 and len(shape) == 3:  # An LSTM has a row for each direction.
        scales = reshape(scales, (scales.shape[0], 1, scales.shape[1]))
    if scales.size == 1 or len(scales.shape) == len(shape):
        return spread(scales, shape, _block_of(entry) if scales.size > 1 else None)
    axes = [axis for axis, length in enumerate(shape) if (length,) == scales.shape]
    require(axes)
    op, _, attributes = entry.feeds or ("", (), {})
    axis = axes[-1 if any(word in op for word in _BY_COLUMN) else 0]
    if op == "DequantizeLinear":
        axis = attributes.get("axis", 1) % len(shape)
    elif op == "QGemm" and not attributes.get("transB"):
        axis = axes[-1]
    return spread(along(scales, axis, len(shape)), shape)
