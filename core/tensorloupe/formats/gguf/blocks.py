"""ggml's tensor types. Their sizes are listed here, since `gguf` is slow to import."""

import sys
from functools import cache, partial

import numpy as np

from tensorloupe.tensor.dtypes import Array, as_dtype
from tensorloupe.tensor.encodings import AsInGgml, Encoding, plain

_PLAIN = {
    0: "float32",
    1: "float16",
    24: "int8",
    25: "int16",
    26: "int32",
    27: "int64",
    28: "float64",
    30: "bfloat16",
    43: "float8_e4m3fn",
}
# The name, and the values and bytes of a block.
_BLOCKS = {
    2: ("Q4_0", 32, 18),
    3: ("Q4_1", 32, 20),
    6: ("Q5_0", 32, 22),
    7: ("Q5_1", 32, 24),
    8: ("Q8_0", 32, 34),
    9: ("Q8_1", 32, 36),  # As in ggml; `gguf` has 40.
    10: ("Q2_K", 256, 84),
    11: ("Q3_K", 256, 110),
    12: ("Q4_K", 256, 144),
    13: ("Q5_K", 256, 176),
    14: ("Q6_K", 256, 210),
    15: ("Q8_K", 256, 292),
    16: ("IQ2_XXS", 256, 66),
    17: ("IQ2_XS", 256, 74),
    18: ("IQ3_XXS", 256, 98),
    19: ("IQ1_S", 256, 50),
    20: ("IQ4_NL", 32, 18),
    21: ("IQ3_S", 256, 110),
    22: ("IQ2_S", 256, 82),
    23: ("IQ4_XS", 256, 136),
    29: ("IQ1_M", 256, 56),
    34: ("TQ1_0", 256, 54),
    35: ("TQ2_0", 256, 66),
    39: ("MXFP4", 32, 17),
    40: ("NVFP4", 64, 36),
    41: ("Q1_0", 128, 18),
    42: ("Q2_0", 64, 18),
}
_WITHOUT_DECODER = ("Q8_1", "Q8_K")
# The types that `gguf` lacks: a float16 scale, then codes for these levels, the lowest bits first.
_LEVELS = {"Q1_0": (-1, 1), "Q2_0": (-1, 0, 1, 2)}
# Where a block has float16 fields, for the types that llama.cpp converts to big-endian.
_HALVES = {"Q4_0": (0,), "Q8_0": (0,), "Q4_K": (0, 2), "Q6_K": (208,), "MXFP4": (), "NVFP4": ()}
# The decoders make several temporary arrays, which at this size stay in the processor's cache.
_PIECE_VALUES = 2**17


def encoding_of(code: int, *, big_endian: bool) -> Encoding | None:
    """None if the type is unknown. A known one may still lack a decoder: ask `why_undecodable`."""
    if code in _PLAIN:
        return plain(as_dtype(_PLAIN[code]), swapped=big_endian != (sys.byteorder == "big"))
    return _block_encoding(code, big_endian) if code in _BLOCKS else None


def why_undecodable(encoding: Encoding, *, big_endian: bool) -> str | None:
    if encoding.name in _WITHOUT_DECODER:
        return f"{encoding.name}, which the gguf library cannot decode"
    if big_endian and encoding.block_values > 1 and encoding.name not in _HALVES:
        return f"big-endian {encoding.name}, which the gguf library cannot decode"
    return None


@cache
def _block_encoding(code: int, big_endian: bool) -> Encoding:
    name, values, width = _BLOCKS[code]
    swapped = big_endian != (sys.byteorder == "big")
    decode = partial(_decode, code=code, halves=_HALVES.get(name, ()) if swapped else ())
    if name in _LEVELS:
        decode = partial(_decode_levels, levels=_LEVELS[name], width=width)
    elif not (big_endian or swapped):
        decode = AsInGgml(_decode, code=code, halves=())
    return Encoding(name, np.dtype(np.float32), values, width, decode)


def _decode_levels(raw: Array, levels: tuple[int, ...], width: int) -> Array:
    blocks, bits = raw.reshape(-1, width), len(levels).bit_length() - 1
    codes = np.arange(256)[:, None] >> np.arange(0, 8, bits) & len(levels) - 1
    table = np.array(levels, np.float32)[codes]
    values: Array = table.take(blocks[:, 2:], 0).reshape(len(blocks), -1)
    with np.errstate(all="ignore"):
        values *= blocks[:, :2].view("<f2").astype(np.float32)
    return values.reshape(-1)


def _decode(raw: Array, code: int, halves: tuple[int, ...]) -> Array:
    from gguf import GGMLQuantizationType, quants

    _, values, width = _BLOCKS[code]
    blocks = raw.reshape(-1, width)
    for at in halves:
        blocks[:, [at, at + 1]] = blocks[:, [at + 1, at]]
    decoded = np.empty((len(blocks), values), np.float32)
    step = _PIECE_VALUES // values
    with np.errstate(all="ignore"):
        for start in range(0, len(blocks), step):
            row = blocks[start : start + step].reshape(-1)
            piece = quants.dequantize(row, GGMLQuantizationType(code))
            decoded[start : start + step] = piece.reshape(-1, values)
    return decoded.reshape(-1)
