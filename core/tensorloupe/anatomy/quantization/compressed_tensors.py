"""The packed weights of compressed-tensors: integers in int32, and small floats in bytes."""

import numpy as np

from tensorloupe.anatomy.quantization.arrays import (
    ByIndex,
    floats,
    held,
    present,
    require,
    spread,
    spread_in_any,
    whole_numbers,
)
from tensorloupe.anatomy.quantization.levels import (
    as_scales,
    four_bit_floats,
    searched,
    small_floats,
)
from tensorloupe.anatomy.quantization.linear import compensated, scaled
from tensorloupe.anatomy.quantization.methods import block_sizes, may_be_searched, stated_bits
from tensorloupe.anatomy.quantization.packed import Unpacked
from tensorloupe.anatomy.quantization.scheme import Packing, decoded, type_of
from tensorloupe.anatomy.weight import Allowance, Weight
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import as_dtype
from tensorloupe.tensor.snapshot import Snapshot

_PARTS = ("_scale", "_zero_point", "_shape", "_g_idx", "_global_scale")


def packing(snapshot: Snapshot, name: str) -> Packing | None:
    weight = name.removesuffix("_packed")
    if "int" in type_of(snapshot, name) and f"{weight}_scale" in snapshot.entries:
        return Packing("compressed-tensors", name, [f"{weight}_scale", f"{weight}_zero_point"])
    return None


def decode(snapshot: Snapshot, name: str) -> Weight:
    weight = name.removesuffix("_packed")
    words, scales = held(snapshot, name), held(snapshot, f"{weight}_scale")
    require(len(words.shape) >= 2 and f"{weight}_codebook" not in snapshot.entries)
    if words.dtype == np.uint8 and words.size == 24 * scales.size:
        codes = Unpacked(words, len(words.shape) - 1, 6, words.shape[-1] * 4 // 3)
        scales = spread(as_scales(scales), codes.shape)
        # A power of two as the scale clips what lies between 7.5 and 8, which is a whole step.
        array, allowance = small_floats(codes, as_dtype("float6_e2m3fn"), scales, 1.01, "MXFP6")
    elif words.dtype == np.uint8:
        require(2 * words.size in (16 * scales.size, 32 * scales.size))
        divisors = present(snapshot, weight, "_global_scale")
        overall = floats(np.reciprocal, held(snapshot, divisors[0])) if divisors else None
        array, allowance = four_bit_floats(words, scales, overall)
    else:
        array, allowance = _integers(snapshot, weight, words, scales)
    if words.dtype == np.uint8 and may_be_searched(snapshot):
        allowance = searched(allowance, array.backing.bits)
    companions = present(snapshot, weight, *_PARTS)
    return decoded(name, weight, array, allowance, "compressed-tensors", companions)


def _integers(
    snapshot: Snapshot, weight: str, words: LazyArray, scales: LazyArray
) -> tuple[LazyArray, Allowance]:
    """Reads the stored shape. The config does not tell whether GPTQ's method was used."""
    lengths, last = held(snapshot, f"{weight}_shape"), len(words.shape) - 1
    require(words.dtype == np.int32 and lengths.shape == (last + 1,))
    shape = whole_numbers(lengths)
    require(shape[:-1] == words.shape[:-1])
    tried = (*stated_bits(snapshot), 4, 8, 2, 3, 5, 6, 7, 1)
    fitting = [n for n in tried if -(-shape[-1] * n // 32) == words.shape[-1]]
    require(fitting)
    bits = fitting[0]

    def spread_out(values: LazyArray) -> LazyArray:
        if (index := f"{weight}_g_idx") not in snapshot.entries:
            return spread_in_any(values, shape, block_sizes(snapshot))
        groups = held(snapshot, index)
        require(values.shape[:-1] == shape[:-1] and groups.shape == shape[-1:])
        return ByIndex(values, groups, f"{index!r} in {snapshot.name}")

    # Signed codes are packed with half of their range added, and so are packed zero points.
    middle = 2 ** (bits - 1)
    zeros: LazyArray | int = middle
    if f"{weight}_zero_point" in snapshot.entries:
        stored = held(snapshot, f"{weight}_zero_point")
        if stored.dtype == np.int32 and len(stored.shape) == len(shape):
            zeros = spread_out(Unpacked(stored, last - 1, bits, shape[-2]))
        else:
            zeros = spread_out(floats(lambda zero: zero + middle, stored))
    codes, scales = Unpacked(words, last, bits, shape[-1]), spread_out(scales)
    return scaled(codes, scales, zeros, f"int{bits}", bits), compensated(scales, bits)
