"""The weight of a MatMulNBits, whichever of ONNX Runtime's methods made it."""

import re

import numpy as np

from tensorloupe.anatomy.quantization.arrays import ByIndex, Misfit, held, require, spread
from tensorloupe.anatomy.quantization.linear import compensated, nearest, scaled
from tensorloupe.anatomy.quantization.packed import Unpacked
from tensorloupe.anatomy.quantization.scheme import decoded
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape, select, transpose
from tensorloupe.tensor.snapshot import Snapshot

_ENDING = re.compile(r"(?:_Q[0-9](?P<searched>G-?[0-9]+)?|_quantized)$")
"""RTN, k_quant and GPTQ all add the size of a group, so nothing tells these three apart."""


def decode(snapshot: Snapshot, name: str) -> Weight:
    node = snapshot.entries[name].feeds
    if not (node and node.op == "MatMulNBits" and node.inputs[1:2] == (name,)):
        raise Misfit
    scale_name, zero_name, index = (*node.inputs[2:], "", "", "")[:3]
    outputs, inputs, block = (node.attributes.get(key, 0) for key in ("N", "K", "block_size"))
    bits, words = node.attributes.get("bits", 4), held(snapshot, name)
    require(min(outputs, inputs, block) > 0 and words.dtype == np.uint8)
    blocks = -(-inputs // block)  # The last is padded.
    codes = Unpacked(reshape(words, (outputs, -1)), 1, bits, blocks * block)

    def spread_out(values: LazyArray) -> LazyArray:
        if not index:
            return spread(values, codes.shape, (1, block))
        return ByIndex(values, held(snapshot, index), f"{index!r} in {snapshot.name}")

    scales = spread_out(reshape(held(snapshot, scale_name), (outputs, blocks)))
    zeros: LazyArray | int = 2 ** (bits - 1)
    worst = 1.01  # The range is lopsided, so one end is clipped.
    if zero_name:
        stored = reshape(held(snapshot, zero_name), (outputs, -1))
        is_packed = stored.dtype == np.uint8
        zeros = spread_out(Unpacked(stored, 1, bits, blocks) if is_packed else stored)
        worst = worst if is_packed else 1.5  # HQQ's method moves them.
    ending = _ENDING.search(name)
    is_searched = ending and ending["searched"]
    allowance = compensated(scales, bits) if is_searched else nearest(scales, bits, worst)
    array, steps = (
        select(transpose(each, (1, 0)), (slice(inputs),))
        for each in (scaled(codes, scales, zeros, f"int{bits}", bits), allowance.steps)
    )
    parts = tuple(filter(None, (scale_name, zero_name, index)))
    plain_name = _ENDING.sub("", name)
    return decoded(name, plain_name, array, allowance._replace(steps=steps), "ONNX", parts)
