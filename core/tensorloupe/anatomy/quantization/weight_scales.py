"""A weight of float8, int8 or packed float4 with scales by tensor, row or block."""

import numpy as np

from tensorloupe.anatomy.quantization.arrays import held, present, require, spread_in_any
from tensorloupe.anatomy.quantization.levels import as_scales, four_bit_floats, small_floats
from tensorloupe.anatomy.quantization.linear import compensated, nearest, scaled
from tensorloupe.anatomy.quantization.methods import block_sizes, setting
from tensorloupe.anatomy.quantization.scheme import decoded
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import dtype_name
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Snapshot, Trait


def decode(snapshot: Snapshot, scale_name: str) -> Weight:
    """Despite its name, `weight_scale_inv` is a factor too."""
    require(Trait.ONNX not in snapshot.traits or not scale_name.endswith("_scale"))
    if scale_name.endswith("scale_weight"):
        name = scale_name.removesuffix("scale_weight") + "weight"
    else:
        name = scale_name.removesuffix("_inv").removesuffix("_scale")
    codes, stored = held(snapshot, name), held(snapshot, scale_name)
    extras = present(snapshot, name, "_zero_point", "_scale_2")
    if f"{name}_scale_2" in extras:
        require(codes.dtype == np.uint8 and codes.shape)
        array, allowance = four_bit_floats(codes, stored, held(snapshot, f"{name}_scale_2"))
    elif codes.dtype.kind in "iu" and stored.dtype.itemsize == 1:
        require(codes.shape and codes.size * codes.dtype.itemsize == 16 * stored.size)
        array, allowance = four_bit_floats(codes, stored)
    elif dtype_name(codes.dtype).startswith("float8"):
        # A power of two as the scale may clip the largest values by two steps.
        worst = 2.01 if stored.dtype.itemsize == 1 else 0.6
        scales = _spread(snapshot, as_scales(stored), codes.shape)
        array, allowance = small_floats(codes, codes.dtype, scales, worst)
    else:
        require(codes.dtype == np.int8 or (codes.dtype == np.uint8 and extras))
        scales = _spread(snapshot, stored, codes.shape)
        zeros = _spread(snapshot, held(snapshot, extras[0]), codes.shape) if extras else 0
        array = scaled(codes, scales, zeros)
        # That library's configs do not tell whether GPTQ's method was used, as it often is.
        may_be_gptq = setting(snapshot, "quant_method") == "compressed-tensors"
        allowance = compensated(scales, 8) if may_be_gptq else nearest(scales, 8)
    return decoded(name, name, array, allowance, "scaled", (scale_name, *extras))


def _spread(snapshot: Snapshot, scales: LazyArray, shape: Shape) -> LazyArray:
    if len(scales.shape) < len(shape):
        require(scales.size == 1 or scales.shape == shape[: len(scales.shape)])
        scales = reshape(scales, (*scales.shape, *[1] * (len(shape) - len(scales.shape))))
    return spread_in_any(scales, shape, block_sizes(snapshot))
