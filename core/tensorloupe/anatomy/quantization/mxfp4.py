"""MXFP4 as gpt-oss stores it: `blocks` of 16 bytes, and an exponent for each in `scales`."""

import numpy as np

from tensorloupe.anatomy.quantization.arrays import held, require
from tensorloupe.anatomy.quantization.levels import four_bit_floats
from tensorloupe.anatomy.quantization.scheme import Packing, decoded, type_of
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.arrays.views import reshape, transpose
from tensorloupe.tensor.snapshot import Snapshot


def packing(snapshot: Snapshot, name: str) -> Packing | None:
    scales = f"{name.removesuffix('blocks')}scales"
    is_packed = type_of(snapshot, name) == "uint8" == type_of(snapshot, scales)
    return Packing("MXFP4", name, [scales]) if is_packed else None


def decode(snapshot: Snapshot, name: str) -> Weight:
    stem = name.removesuffix("blocks")
    blocks, scales = held(snapshot, name), held(snapshot, f"{stem}scales")
    require(blocks.dtype == scales.dtype == np.uint8)
    require(scales.shape and blocks.shape == (*scales.shape, 16))
    array, allowance = four_bit_floats(reshape(blocks, (*scales.shape[:-1], -1)), scales)
    if stem.endswith("_proj_") and len(array.shape) == 3:  # transformers has (experts, in, out).
        array = transpose(array, (0, 2, 1))
        allowance = allowance._replace(steps=transpose(allowance.steps, (0, 2, 1)))
    return decoded(name, stem[:-1], array, allowance, "MXFP4", (f"{stem}scales",))
