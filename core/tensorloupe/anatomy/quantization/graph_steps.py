"""Codes whose graph says how they are decoded: in TFLite, OpenVINO, Core ML and ExecuTorch."""

import numpy as np

from tensorloupe.anatomy.quantization.arrays import Misfit, Spread, floats, require, spread
from tensorloupe.anatomy.quantization.levels import as_scales, small_floats
from tensorloupe.anatomy.quantization.linear import nearest, scaled
from tensorloupe.anatomy.quantization.palettes import Scattered, from_palette
from tensorloupe.anatomy.quantization.scheme import decoded, in_shape
from tensorloupe.anatomy.weight import Allowance, Weight
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import is_integral, is_numeric
from tensorloupe.tensor.snapshot import Snapshot

_SEARCHES = tuple(f"nncf.weight_compression.{each}" for each in ("gptq", "scale_estimation"))


def decode(snapshot: Snapshot, name: str) -> Weight:
    entry = snapshot.entries[name]
    require(entry.steps and is_numeric(entry.array.dtype))
    array, allowance = entry.array, None
    zeros: LazyArray | int = 0
    for kind, operand, _, shape in entry.steps:
        if kind == "reshape" and allowance:
            array, allowance = in_shape(array, allowance, shape)
        elif operand is None:
            raise Misfit
        elif kind == "subtract" and not zeros:
            zeros = spread(operand, array.shape)
        elif kind == "multiply":
            scales = spread(as_scales(operand), array.shape)
            (array, allowance), zeros = _scaled(array, allowance, scales, zeros), 0
        elif kind == "add" and not zeros:
            array = floats(np.add, array, spread(operand, array.shape))
        elif kind == "look_up" and not (zeros or allowance):
            array, allowance = from_palette(array, operand)
        elif kind == "scatter" and not (zeros or allowance):
            # Pruning is a change and no rounding, so it is allowed only what a cast is.
            array = Scattered(array, operand)
        else:
            raise Misfit
    require(not zeros and not is_integral(array.dtype))
    if allowance and any(snapshot.metadata.get(key) == "True" for key in _SEARCHES):
        allowance = allowance._replace(worst=64, typical=0.8)
    parts = dict.fromkeys(step.name for step in entry.steps if step.name in snapshot.entries)
    return decoded(name, name, array, allowance, snapshot.format, tuple(parts))


def _scaled(
    codes: LazyArray, before: Allowance | None, scales: LazyArray, zeros: LazyArray | int
) -> tuple[LazyArray, Allowance]:
    bits = codes.backing.bits
    if before is None and not is_integral(codes.dtype):
        require(codes.dtype.itemsize == 1 and not zeros)
        return small_floats(codes, codes.dtype, scales, 1.01)
    array = scaled(codes, scales, zeros)
    if before is not None:
        steps = floats(lambda step, scale: step * np.abs(scale), before.steps, scales)
        return array, before._replace(steps=steps, worst=before.worst + 0.1)
    if bits > 16:  # Such codes are finer than float32.
        return array, Allowance(floats(lambda s, x: np.abs(s) + np.abs(x) * 2**-20, scales, array))
    # A rounded zero point or a lopsided range clips one end. TFLite's of one scale may round to 0.
    is_lopsided = zeros or bits < 8 or (isinstance(scales, Spread) and scales.source.size == 1)
    return array, nearest(scales, bits, 1.01 if is_lopsided else 0.501)
