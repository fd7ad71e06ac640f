"""torchao's tensors in safetensors: `_weight_qdata` and its kin, described in the header."""

import json
from typing import Any

import numpy as np

from tensorloupe.anatomy.quantization.arrays import (
    Misfit,
    held,
    present,
    require,
    spread,
    spread_in_any,
)
from tensorloupe.anatomy.quantization.coded import Coded
from tensorloupe.anatomy.quantization.levels import as_scales, four_bit_floats, small_floats
from tensorloupe.anatomy.quantization.linear import SIGNED_NIBBLES, nearest
from tensorloupe.anatomy.quantization.packed import Unpacked
from tensorloupe.anatomy.quantization.scheme import Packing, decoded, type_of, with_input_factors
from tensorloupe.anatomy.weight import Allowance, Weight
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape, select, transpose
from tensorloupe.tensor.dtypes import BFLOAT16
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Snapshot

_PARTS = (
    *("scale", "zero_point", "per_tensor_scale", "act_pre_scale", "act_per_tensor_scale"),
    *("act_scale", "act_quant_scale", "act_quant_zero_point"),
)
_PACKED = ("Int4Tensor", "Int4TilePackedTo4dTensor", "Int4PlainInt32Tensor", "NVFP4Tensor")


def packing(snapshot: Snapshot, name: str) -> Packing | None:
    return Packing("torchao", name) if _description(snapshot, name)[0] in _PACKED else None


def decode(snapshot: Snapshot, name: str) -> Weight:
    """The layouts that are tiled for one kind of GPU are not decoded."""
    stem, (kind, told) = name.removesuffix("qdata"), _description(snapshot, name)
    codes, scales = held(snapshot, name), held(snapshot, f"{stem}scale")
    if kind == "Int4Tensor":
        array, allowance = _four_bits(codes, scales, held(snapshot, f"{stem}zero_point"))
    elif kind in ("NVFP4Tensor", "MXTensor"):
        overall = [held(snapshot, each) for each in present(snapshot, stem, "per_tensor_scale")]
        array, allowance = _in_blocks(codes, scales, told, *overall)
    elif kind == "Float8Tensor":
        require(type_of(snapshot, name).startswith("float8"))
        array, allowance = small_floats(codes, codes.dtype, _spread(scales, codes, told), 0.6)
    else:
        require(kind in ("Int8Tensor", "IntxUnpackedToInt8Tensor") and codes.dtype == np.int8)
        scales, points = _spread(scales, codes, told), present(snapshot, stem, "zero_point")
        zeros = _spread(held(snapshot, points[0]), codes, told) if points else 0
        target = _named(told, "target_dtype")
        bits = int(target[-1]) if target in [f"int{n}" for n in range(1, 9)] else 8
        # The range is lopsided, and the arithmetic is in the weight's own type.
        slack = 2**bits / (128 if _named(told, "dtype") == "bfloat16" else 1024)
        allowance = nearest(scales, bits, worst=1.01 + slack)
        narrow = BFLOAT16 if _named(told, "dtype") == "bfloat16" else None
        array = Coded(codes, scales, zeros, type_name=f"int{bits}", rounded_to=narrow)
    parts = present(snapshot, stem, *_PARTS)
    weight = decoded(name, _plain_name(name), array, allowance, "torchao", parts)
    return with_input_factors(weight, snapshot, f"{stem}act_pre_scale")


def _plain_name(name: str) -> str:
    module, dot, leaf = name.removesuffix("_qdata").rpartition(".")
    return module + dot + leaf.removeprefix("_")


def _description(snapshot: Snapshot, name: str) -> tuple[str, dict[str, Any]]:
    """The tensor's class and its attributes, or nothing."""
    try:
        told = json.loads(str(snapshot.metadata.get(_plain_name(name))))
        return str(told["_type"]), dict(told["_data"])
    except (ValueError, TypeError, KeyError, RecursionError):
        return "", {}


def _named(told: dict[str, Any], key: str) -> str:
    """A type is an object that has its name."""
    return str(value.get("_data")) if isinstance(value := told.get(key), dict) else ""


def _spread(scales: LazyArray, codes: LazyArray, told: dict[str, Any]) -> LazyArray:
    block = told.get("block_size")
    is_block = isinstance(block, list) and all(type(n) is int and n > 0 for n in block)
    if len(scales.shape) == len(codes.shape) - 1:
        scales = reshape(scales, (*scales.shape, 1))
    blocks = [tuple(block[-2:])] if isinstance(block, list) and is_block and block[1:] else []
    return spread_in_any(scales, codes.shape, blocks)


def _four_bits(
    words: LazyArray, scales: LazyArray, middles: LazyArray
) -> tuple[LazyArray, Allowance]:
    """Signed codes, two to a byte. Scales are (groups, outputs), and so are the values of 0."""
    rank = len(words.shape)
    require(rank >= 2 and words.dtype.itemsize == 1 and scales.shape == middles.shape)
    require(len(scales.shape) == rank)
    codes = Unpacked(words, rank - 1, 4, 2 * words.shape[-1])
    order = (*range(rank - 2), rank - 1, rank - 2)
    scales, middles = (spread(transpose(each, order), codes.shape) for each in (scales, middles))
    array = Coded(codes, scales, 0, middles, SIGNED_NIBBLES, type_name="int4", bits=4)
    return array, nearest(scales, 5, worst=1.01)


def _in_blocks(
    codes: LazyArray, scales: LazyArray, told: dict[str, Any], overall: LazyArray | None = None
) -> tuple[LazyArray, Allowance]:
    is_fp8, block = str(codes.dtype).startswith("float8"), told.get("block_size")
    if not (block in (16, 32) and codes.shape and codes.dtype.itemsize == 1):
        raise Misfit
    require(is_fp8 or _named(told, "elem_dtype") in ("", "float4_e2m1fn_x2"))
    shape = (*codes.shape[:-1], codes.shape[-1] * (1 if is_fp8 else 2) // int(block))
    if told.get("is_swizzled_scales"):
        scales = _unswizzled(scales, shape)
    scales = reshape(scales, shape)
    if is_fp8:
        return small_floats(codes, codes.dtype, spread(as_scales(scales), codes.shape), 2.01)
    return four_bit_floats(codes, scales, overall)


def _unswizzled(scales: LazyArray, shape: Shape) -> LazyArray:
    """From tiles of 128 × 4, in each of which the rows that are 32 apart lie side by side."""
    require(len(shape) == 2)
    down, across = -(-shape[0] // 128), -(-shape[1] // 4)
    tiles = transpose(reshape(scales, (down, across, 32, 4, 4)), (0, 3, 2, 1, 4))
    return select(reshape(tiles, (128 * down, 4 * across)), tuple(map(slice, shape)))
