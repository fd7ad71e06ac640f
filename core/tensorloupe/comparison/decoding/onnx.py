"""ONNX Runtime's quantized weights."""

import numpy as np

from tensorloupe.comparison.decoding.arrays import (
    Computed,
    along,
    floats,
    held,
    present,
    require,
    spread,
    unpacked,
)
from tensorloupe.comparison.decoding.decoded import Decoded
from tensorloupe.comparison.decoding.linear import nearest, scaled
from tensorloupe.measure.excess import Allowance
from tensorloupe.tensor.dtypes import Array, is_integral
from tensorloupe.tensor.lazy import LazyArray
from tensorloupe.tensor.regions import Region
from tensorloupe.tensor.snapshot import Entry, Snapshot
from tensorloupe.tensor.views import reshape, transpose

_BY_COLUMN = ("MatMul", "Attention", "LSTM")
_SAMPLED_CHANNELS = 16
_SAMPLED_VALUES = 2**22


def linear(snapshot: Snapshot, name: str) -> Decoded:
    plain_name = name.removesuffix("_quantized")
    stem = name if f"{name}_scale" in snapshot.entries else plain_name  # A bias has longer names.
    companions = present(snapshot, stem, "_scale", "_zero_point")
    codes, entry = held(snapshot, name), snapshot.entries[name]
    require(f"{stem}_scale" in companions and is_integral(codes.dtype))
    scales, *zeros = (_spread(held(snapshot, each), entry) for each in companions)
    array = scaled(codes, scales, zeros[0] if zeros else 0)
    allowance = nearest(scales, min(codes.backing.bits, 16))
    if codes.backing.bits > 16:  # Such codes are finer than float32.
        allowance = Allowance(floats(lambda s, x: np.abs(s) + np.abs(x) * 2**-20, scales, array))
    return Decoded(name, plain_name, array, allowance, "ONNX", companions)


def in_blocks(snapshot: Snapshot, name: str) -> Decoded:
    """The weight of a MatMulNBits, or one of int4 for DequantizeLinear or GatherBlockQuantized."""
    stem, bits = name[:-3], int(name[-1])
    companions = present(snapshot, stem, "_scales", "_zero_points")
    codes, scales = held(snapshot, name), held(snapshot, f"{stem}_scales")
    zeros = held(snapshot, companions[1]) if len(companions) > 1 else None
    require(is_integral(codes.dtype))
    if is_blob := codes.dtype == np.uint8 and len(codes.shape) == 3:
        columns, blocks, width = codes.shape
        codes = unpacked(reshape(codes, (columns, -1)), 1, bits, blocks * width * 8 // bits)
        scales = reshape(scales, (columns, blocks))
        if zeros is not None:
            zeros = reshape(zeros, (columns, -1))
            zeros = unpacked(zeros, 1, bits, blocks) if zeros.dtype == np.uint8 else zeros
    scales, middle = spread(scales, codes.shape), 2 ** (bits - 1) if is_blob else 0
    zero = middle if zeros is None else spread(zeros, codes.shape)
    array = scaled(codes, scales, zero, f"int{bits}" if is_blob else "", bits)
    allowance = nearest(scales, bits, worst=1.01)  # The range is lopsided, so one end is clipped.
    if is_blob:
        array = transpose(array, (1, 0))
        allowance = allowance._replace(steps=transpose(allowance.steps, (1, 0)))
    return Decoded(name, stem.removesuffix("_DQ"), array, allowance, "ONNX", companions)


def _spread(scales: LazyArray, entry: Entry) -> LazyArray:
    codes, shape = entry.array, entry.array.shape
    if len(scales.shape) == 2 and len(shape) == 3:  # An LSTM has a row for each direction.
        scales = reshape(scales, (scales.shape[0], 1, scales.shape[1]))
    if scales.size == 1 or len(scales.shape) == len(shape):
        return spread(scales, shape)
    axes = [axis for axis, length in enumerate(shape) if (length,) == scales.shape]
    require(axes)
    options = {axis: spread(along(scales, axis, len(shape)), shape) for axis in axes}
    consumer = "".join(entry.note.split(" ")[3:4])
    if any(word in consumer for word in _BY_COLUMN):
        return options[axes[-1]]
    if len(axes) == 1 or consumer in ("ConvInteger", "QLinearConv"):
        return options[axes[0]]
    found: list[int] = []

    def read(region: Region) -> Array:
        if not found:
            found.append(_channel_axis(codes, axes))
        return options[found[0]].read(region)

    return Computed(read, scales.dtype, shape, scales)


def _channel_axis(codes: LazyArray, axes: list[int]) -> int:
    """The axis whose channels all fill the range of the codes, as those with a scale each do."""

    def unevenness(axis: int) -> float:
        count = _SAMPLED_VALUES * codes.shape[axis] // codes.size
        region = [range(length) for length in codes.shape]
        region[axis] = region[axis][: min(max(count, 2), _SAMPLED_CHANNELS)]
        sample = np.moveaxis(codes.values(tuple(region)).astype(np.float32), axis, 0)
        rows = sample.reshape(len(sample), -1)
        reach = np.abs(rows - (128 if codes.dtype == np.uint8 else 0)).max(1)
        return float(min(reach.std(), np.ptp(rows, axis=1).std()))

    return min(axes, key=unevenness)
