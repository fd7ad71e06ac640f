"""A weight of float8, int8 or 4 packed bits with scales by tensor, row or block."""

import numpy as np

from tensorloupe.anatomy.quantization.arrays import held, present, require, spread_in_any
from tensorloupe.anatomy.quantization.coded import Coded
from tensorloupe.anatomy.quantization.levels import (
    as_scales,
    four_bit_floats,
    searched,
    small_floats,
)
from tensorloupe.anatomy.quantization.linear import SIGNED_NIBBLES, compensated, nearest, scaled
from tensorloupe.anatomy.quantization.methods import block_sizes, may_be_searched, setting
from tensorloupe.anatomy.quantization.packed import Unpacked
from tensorloupe.anatomy.quantization.scheme import decoded, with_input_factors
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import dtype_name
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Snapshot, Trait

_NAMES = {
    "qscale_weight": "weight",  # Mistral
    "scale_weight": "weight",  # ComfyUI
    "_scale_inv": "",
    "_scale": "",
    ".scale": ".weight",  # DeepSeek, and GGUF's float8
}
"""How the name of a scale ends, and how that of its weight does."""


def decode(snapshot: Snapshot, scale_name: str) -> Weight:
    """Despite its name, `weight_scale_inv` is a factor too."""
    require(Trait.ONNX not in snapshot.traits or not scale_name.endswith("_scale"))
    ending = next(ending for ending in _NAMES if scale_name.endswith(ending))
    name = scale_name.removesuffix(ending) + _NAMES[ending]
    codes, stored = held(snapshot, name), held(snapshot, scale_name)
    if ending == ".scale":  # Beside integers, that is as often a scale of activations.
        require(stored.dtype.itemsize == 1 or dtype_name(codes.dtype).startswith("float8"))
    extras = present(snapshot, name, "_zero_point", "_scale_2")
    if _is_modelopt_int4(codes, stored):
        codes = Unpacked(codes, len(codes.shape) - 2, 4, stored.shape[-2])
        scales = _spread(snapshot, stored, codes.shape)
        array: LazyArray = Coded(codes, scales, levels=SIGNED_NIBBLES, type_name="int4", bits=4)
        allowance = nearest(scales, 4)._replace(worst=16, typical=0.5)  # AWQ's method may clip.
    elif f"{name}_scale_2" in extras:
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
        allowance = searched(allowance, 8) if may_be_searched(snapshot) else allowance
    else:
        require(codes.dtype == np.int8 or (codes.dtype == np.uint8 and extras))
        scales = _spread(snapshot, stored, codes.shape)
        zeros = _spread(snapshot, held(snapshot, extras[0]), codes.shape) if extras else 0
        array = scaled(codes, scales, zeros)
        # That library's configs do not tell whether GPTQ's method was used, as it often is.
        may_be_gptq = setting(snapshot, "quant_method") == "compressed-tensors"
        allowance = compensated(scales, 8) if may_be_gptq else nearest(scales, 8)
    weight = decoded(name, name, array, allowance, "scaled", (scale_name, *extras))
    return with_input_factors(weight, snapshot, f"{name.removesuffix('weight')}pre_quant_scale")


def _is_modelopt_int4(codes: LazyArray, scales: LazyArray) -> bool:
    """Two rows share a row of bytes."""
    if codes.dtype != np.uint8 or not 2 <= len(codes.shape) == len(scales.shape):
        return False
    return scales.dtype.itemsize > 1 and scales.shape[-2] == 2 * codes.shape[-2]


def _spread(snapshot: Snapshot, scales: LazyArray, shape: Shape) -> LazyArray:
    if len(shape) == 2 and scales.shape[1::2] == (1, 1):  # ModelOpt keeps a block's own axes.
        scales = reshape(scales, scales.shape[::2])
    if len(scales.shape) < len(shape):
        require(scales.size == 1 or scales.shape == shape[: len(scales.shape)])
        scales = reshape(scales, (*scales.shape, *[1] * (len(shape) - len(scales.shape))))
    return spread_in_any(scales, shape, block_sizes(snapshot))
