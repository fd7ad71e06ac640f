"""The steps of ggml's block types, whose values the GGUF reader decodes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.quantization.arrays import Misfit, along, floats, spread
from tensorloupe.anatomy.quantization.scheme import decoded
from tensorloupe.anatomy.weight import Allowance, Weight
from tensorloupe.formats.gguf.blocks import encoding_of
from tensorloupe.tensor.arrays.stores import ByteStore
from tensorloupe.tensor.arrays.strided import Strided, stored
from tensorloupe.tensor.dtypes import Array, is_numeric
from tensorloupe.tensor.encodings import Encoding
from tensorloupe.tensor.snapshot import Snapshot

# The spacing of the smallest float16 scales, which may have been rounded to zero.
_TINY = 2.0**-24


class _Blocks(NamedTuple):
    raw: Array
    """A row of bytes for each block."""
    half_type: str
    encoding: Encoding

    def half(self, at: int) -> Array:
        """The size of the float16 at a byte of each block, as a column."""
        sizes: Array = np.abs(self.raw[:, at : at + 2].view(self.half_type).astype(np.float32))
        return sizes


def _one_scale(blocks: _Blocks, levels: int, at: int = 0) -> Array:
    return blocks.half(at) + levels * _TINY


def _scale_and_least(blocks: _Blocks, levels: int) -> Array:
    return _one_scale(blocks, levels) + blocks.half(2) * 2**-9


# The K types round each part's scale to a multiple of the block's, which can leave it at zero.
# So a step is taken to be a little more than the stored one.


def _q2_k(blocks: _Blocks) -> Array:
    steps: Array = (blocks.half(80) + _TINY) * ((blocks.raw[:, :16] & 15) + np.float32(1))
    return steps + blocks.half(82) / 2


def _q3_k(blocks: _Blocks) -> Array:
    low, high = blocks.raw[:, 96:104], blocks.raw[:, 104:108]
    scales = np.hstack([low & 15, low >> 4]) | np.hstack([high >> n & 3 for n in (0, 2, 4, 6)]) << 4
    return _rounded(scales - np.float32(32), blocks.half(108), 4)


def _q4_or_q5_k(blocks: _Blocks, levels: int) -> Array:
    first, last = blocks.raw[:, 4:8], blocks.raw[:, 12:16]
    scales = np.hstack([first & 63, last & 15 | first >> 2 & 48])
    return np.maximum(_rounded(scales, blocks.half(0), levels), blocks.half(2))


def _q6_k(blocks: _Blocks) -> Array:
    return _rounded(blocks.raw[:, 192:208].view(np.int8), blocks.half(208), 32)


def _iq4_nl(blocks: _Blocks) -> Array:
    return 16 * _one_scale(blocks, 8)  # The mean gap between its levels.


def _iq4_xs(blocks: _Blocks) -> Array:
    low = blocks.raw[:, 4:8].repeat(2, 1) >> np.array([0, 4] * 4, np.uint8) & 15
    high = blocks.raw[:, 2:4].repeat(4, 1) >> np.array([0, 2, 4, 6] * 2, np.uint8) & 3
    return 16 * _rounded((low | high << 4) - np.float32(32), blocks.half(0), 8)


def _rounded(multiples: Array, unit: Array, levels: int) -> Array:
    """The steps, but no less than what half a unit makes at the largest code."""
    steps: Array = np.maximum(np.abs(multiples.astype(np.float32)), levels / 2) * (unit + _TINY)
    return np.where(unit < 2**-20, steps + 32 * levels * _TINY, steps)


def _mxfp4(blocks: _Blocks) -> Array:
    steps: Array = np.exp2(blocks.raw[:, :1] - np.float32(126))  # The gap between 4 and 6.
    return steps


def _root_mean_square(blocks: _Blocks, least: float = 256 * _TINY) -> Array:
    """For the types that pick groups of values from a codebook, and so have no steps."""
    values = blocks.encoding.decode(blocks.raw.reshape(-1)).reshape(len(blocks.raw), -1)
    steps: Array = np.sqrt(np.square(values).mean(1, keepdims=True)) + least
    return steps


class _Type(NamedTuple):
    steps: Callable[[_Blocks], Array]
    """A column for each of the equal parts of a block."""
    worst: float
    typical: float = inf
    weighted: float | None = None
    """`typical` under an importance matrix, for the types that it affects."""
    usual: float = 0.27


# Where llama.cpp searches for the best scale, the limits are measured, with a margin.
_TYPES = {
    "Q8_0": _Type(partial(_one_scale, levels=127), 0.9, 0.36),
    "Q4_0": _Type(partial(_one_scale, levels=8), 1.1, 0.33, 0.5),
    "Q5_0": _Type(partial(_one_scale, levels=16), 1.1, 0.35, 0.6),
    "Q4_1": _Type(partial(_scale_and_least, levels=15), 0.6, 0.32, 0.5),
    "Q5_1": _Type(partial(_scale_and_least, levels=31), 0.7, 0.35, 0.6),
    "Q2_K": _Type(_q2_k, 4, 0.27, 0.4, 0.23),
    "Q3_K": _Type(_q3_k, 4, 0.32, 0.5),
    "Q4_K": _Type(partial(_q4_or_q5_k, levels=15), 4, 0.3, 0.45),
    "Q5_K": _Type(partial(_q4_or_q5_k, levels=31), 4, 0.35, 0.6),
    "Q6_K": _Type(_q6_k, 4, 0.35, 0.7),
    "IQ4_NL": _Type(_iq4_nl, 4, 0.32, 0.38),
    "IQ4_XS": _Type(_iq4_xs, 4, 0.32, 0.4),
    "TQ1_0": _Type(partial(_one_scale, levels=1, at=52), 0.51),
    "TQ2_0": _Type(partial(_one_scale, levels=1, at=64), 0.51),
    "Q2_0": _Type(partial(_one_scale, levels=1), 0.51),
    "Q1_0": _Type(partial(_one_scale, levels=1), 128, 1.3, usual=0.76),  # Signs, and their mean.
    "MXFP4": _Type(_mxfp4, 1.01, usual=0.14),
    "NVFP4": _Type(partial(_root_mean_square, least=2**-9), 4, 0.5, usual=0.1),
    "IQ3_S": _Type(_root_mean_square, 16, 0.35, 0.35, 0.15),
    "IQ3_XXS": _Type(_root_mean_square, 16, 0.4, 0.4, 0.2),
    "IQ2_S": _Type(_root_mean_square, 32, 0.55, 0.55, 0.27),
    "IQ2_XS": _Type(_root_mean_square, 32, 0.6, 0.6, 0.31),
    "IQ2_XXS": _Type(_root_mean_square, 32, 0.7, 0.7, 0.36),
    "IQ1_M": _Type(_root_mean_square, 64, 0.85, 0.85, 0.45),
    "IQ1_S": _Type(_root_mean_square, 64, 0.9, 0.9, 0.5),
}
# An importance matrix gives up the columns that matter little: errors of 80 steps do occur.
_WEIGHTED_WORST = 512
# How many columns of steps a type has, if not one.
_PARTS = {"Q2_K": 16, "Q3_K": 16, "Q4_K": 8, "Q5_K": 8, "Q6_K": 16, "IQ4_XS": 8}
_BIG_ENDIAN_CODES = {"Q4_0": 2, "Q8_0": 8, "Q4_K": 12, "Q6_K": 14}


def decode(snapshot: Snapshot, name: str) -> Weight:
    array = snapshot.entries[name].array
    if not (isinstance(array, Strided) and isinstance(array.store, ByteStore) and array.size):
        raise Misfit
    store = array.store
    if (kind := _TYPES.get(store.encoding.name)) is None:
        raise Misfit
    parts = _PARTS.get(store.encoding.name, 1)
    run, few = store.encoding.block_values // parts, partial(_steps, kind, store.encoding)
    shape = (*array.shape[:-1], array.shape[-1] // run)
    encoding = replace(store.encoding, block_values=parts, decode=few)
    steps = spread(stored(store.storage, store.offset, encoding, shape), array.shape)
    worst, typical = kind.worst, kind.typical
    if kind.weighted and "quantize.imatrix.file" in snapshot.metadata:
        worst, typical = _WEIGHTED_WORST, kind.weighted
    by_chance = 1 + 4 / sqrt(array.size)
    allowance = Allowance(steps, worst, typical * by_chance, kind.usual)
    if (factor := f"{name.removesuffix('.weight')}.scale") not in snapshot.entries:
        return decoded(name, name, array, allowance)
    # NVFP4's own scales have too little range, so there is one more, or one for each expert.
    factors = snapshot.entries[factor].array
    if not is_numeric(factors.dtype) or factors.size not in (1, array.shape[0]):
        raise Misfit
    factors = spread(along(factors, 0, len(array.shape)), array.shape)
    scaled, apart = (floats(np.multiply, each, factors) for each in (array, steps))
    return decoded(name, name, scaled, allowance._replace(steps=apart), "scaled", (factor,))


def _steps(kind: _Type, encoding: Encoding, raw: Array) -> Array:
    code = _BIG_ENDIAN_CODES.get(encoding.name)
    big_endian = code is not None and encoding is encoding_of(code, big_endian=True)
    blocks = _Blocks(
        raw.reshape(-1, encoding.block_bytes), ">f2" if big_endian else "<f2", encoding
    )
    with np.errstate(all="ignore"):
        steps = kind.steps(blocks).astype(np.float32, copy=False)
    return steps.reshape(-1)
