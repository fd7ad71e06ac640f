"""MLX's quantized layers: uint32 words beside `scales` and, unless they hold floats, `biases`."""

import numpy as np

from tensorloupe.anatomy.quantization.arrays import (
    held,
    present,
    require,
    spread,
)
from tensorloupe.anatomy.quantization.coded import Coded
from tensorloupe.anatomy.quantization.levels import as_scales, four_bit_floats, small_floats
from tensorloupe.anatomy.quantization.linear import nearest
from tensorloupe.anatomy.quantization.packed import Unpacked
from tensorloupe.anatomy.quantization.scheme import Packing, decoded, type_of
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.dtypes import as_dtype
from tensorloupe.tensor.snapshot import Snapshot

_CONFIG = "config.quantization."
_USUAL_GROUP = 64


def packing(snapshot: Snapshot, scale_name: str) -> Packing | None:
    name = f"{scale_name.removesuffix('scales')}weight"
    return Packing("MLX", name, [scale_name]) if type_of(snapshot, name) == "uint32" else None


def decode(snapshot: Snapshot, scale_name: str) -> Weight:
    stem = scale_name.removesuffix("scales")
    name = f"{stem}weight"
    words, scales = held(snapshot, name), held(snapshot, scale_name)
    require(words.dtype == np.uint32 and words.shape and scales.shape)
    require(words.shape[:-1] == scales.shape[:-1] and words.size % scales.size == 0)
    last, group_bits = len(words.shape) - 1, 32 * words.size // scales.size
    if scales.dtype == np.uint8 and group_bits == 256:
        codes = Unpacked(words, last, 8, 4 * words.shape[-1])
        scales = spread(as_scales(scales), codes.shape)
        array, allowance = small_floats(codes, as_dtype("float8_e4m3fn"), scales, 2.01, "MXFP8")
    elif scales.dtype == np.uint8:
        require(group_bits in (64, 128))
        array, allowance = four_bit_floats(words, scales)
    else:
        # The shapes tell only the product of the group's size and the bits.
        keys = (f"{_CONFIG}{stem}group_size", f"{_CONFIG}group_size")
        sizes = (snapshot.metadata.get(key) for key in keys)
        group = next((n for n in sizes if isinstance(n, int) and n > 0), _USUAL_GROUP)
        bits, biases = group_bits // group, held(snapshot, f"{stem}biases")
        require(biases.shape == scales.shape)
        codes = Unpacked(words, last, bits, group * scales.shape[-1])
        scales, biases = spread(scales, codes.shape), spread(biases, codes.shape)
        array = Coded(codes, scales, biases=biases, type_name=f"MLX int{bits}", bits=bits)
        # The scale is adjusted so that zero is a level, which clips one end by up to a step.
        allowance = nearest(scales, bits, worst=1.01)
    return decoded(name, name, array, allowance, "MLX", present(snapshot, stem, "scales", "biases"))
