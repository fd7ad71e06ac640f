"""Kernels that decode ggml's common block types, to the same bits as `gguf.quants`.

Importing this imports numba. The layouts are those of `ggml-common.h`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tensorloupe.measure.kernels.compiler import kernel
from tensorloupe.measure.kernels.lanes import decoded
from tensorloupe.measure.kernels.vectors import BYTE, SHORT, SINGLE, Vector, joined, loaded
from tensorloupe.tensor.dtypes import Array


@dataclass(frozen=True)
class _Block:
    context: Any
    builder: Any
    start: Any

    def bytes(self, at: int, count: int) -> Vector:
        return loaded(self.builder, self.builder.gep(self.start, [ir.IntType(64)(at)]), BYTE, count)

    def half(self, at: int) -> Vector:
        return decoded(self.context, self.bytes(at, 2).regrouped(SHORT), types.int16)

    def fields(self, at: int, count: int, bits: int, run: int) -> Vector:
        """The small numbers in `count` bytes: of each run of bytes, all the lowest bits first."""
        runs = (self.bytes(at + start, run) for start in range(0, count, run))
        return joined(_bits(each, low, bits) for each in runs for low in range(0, 8, bits))

    def fifth_bits(self, at: int) -> Vector:
        return self.bytes(at, 4).regrouped(ir.IntType(1)).cast("zext", BYTE)


def _bits(values: Vector, low: int, count: int) -> Vector:
    return values.apply("lshr", low).apply("and_", (1 << count) - 1)


def _above(low: Vector, bits: int, high: Vector) -> Vector:
    return low.apply("or_", high.apply("shl", bits))


def _scaled(scales: Vector, integers: Vector) -> Vector:
    """Each scale times its equal share of the signed bytes."""
    return scales.stretched(integers.width).apply("fmul", integers.cast("sitofp", SINGLE))


def _shifted(values: Vector, instruction: str, amounts: Vector) -> Vector:
    return values.apply(instruction, amounts.stretched(values.width))


def _scaled_as_k(block: _Block, quants: Vector) -> Vector:
    """Q4_K and Q5_K start with eight scales and eight minimums of six bits each."""
    first, second, rest = (block.bytes(at, 4) for at in (4, 8, 12))
    scales, minimums = (
        joined((_bits(own, 0, 6), _above(_bits(rest, low, 4), 4, _bits(own, 6, 2))))
        for own, low in ((first, 0), (second, 4))
    )
    values = _scaled(_scaled(block.half(0), scales), quants)
    return _shifted(values, "fsub", _scaled(block.half(2), minimums))


def _decoder(values_of: Callable[[_Block], Vector]) -> Any:
    """A loop for kernels to call, from a row of bytes for each block to a row of float32."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blocks, values = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args, args, strict=True)
        )
        count, width = cgutils.unpack_tuple(builder, blocks.shape)
        with cgutils.for_range(builder, count) as loop:
            start = builder.gep(blocks.data, [builder.mul(loop.index, width)])
            row = values_of(_Block(context, builder, start))
            place = builder.gep(values.data, [builder.mul(loop.index, width.type(row.width))])
            builder.store(row.value, builder.bitcast(place, row.value.type.as_pointer()), align=1)
        return context.get_dummy_value()

    def typer(typing_context: Any, blocks: Any, values: Any) -> Any:
        return types.none(blocks, values), generate

    return intrinsic(typer)


@_decoder
def _q4_0(block: _Block) -> Vector:
    return _scaled(block.half(0), block.fields(2, 16, 4, 16).apply("sub", 8))


@_decoder
def _q4_1(block: _Block) -> Vector:
    return _shifted(_scaled(block.half(0), block.fields(4, 16, 4, 16)), "fadd", block.half(2))


@_decoder
def _q5_0(block: _Block) -> Vector:
    quants = _above(block.fields(6, 16, 4, 16), 4, block.fifth_bits(2))
    return _scaled(block.half(0), quants.apply("sub", 16))


@_decoder
def _q5_1(block: _Block) -> Vector:
    quants = _above(block.fields(8, 16, 4, 16), 4, block.fifth_bits(4))
    return _shifted(_scaled(block.half(0), quants), "fadd", block.half(2))


@_decoder
def _q8_0(block: _Block) -> Vector:
    return _scaled(block.half(0), block.bytes(2, 32))


@_decoder
def _q2_k(block: _Block) -> Vector:
    scales, minimums = (_bits(block.bytes(0, 16), low, 4) for low in (0, 4))
    values = _scaled(_scaled(block.half(80), scales), block.fields(16, 64, 2, 32))
    return _shifted(values, "fsub", _scaled(block.half(82), minimums))


@_decoder
def _q3_k(block: _Block) -> Vector:
    scales = _above(block.fields(96, 8, 4, 8), 4, block.fields(104, 4, 2, 4)).apply("sub", 32)
    quants = _above(block.fields(32, 64, 2, 32), 2, block.fields(0, 32, 1, 32)).apply("sub", 4)
    return _scaled(_scaled(block.half(108), scales), quants)


@_decoder
def _q4_k(block: _Block) -> Vector:
    return _scaled_as_k(block, block.fields(16, 128, 4, 32))


@_decoder
def _q5_k(block: _Block) -> Vector:
    return _scaled_as_k(block, _above(block.fields(48, 128, 4, 32), 4, block.fields(16, 32, 1, 32)))


@_decoder
def _q6_k(block: _Block) -> Vector:
    quants = _above(block.fields(0, 128, 4, 64), 4, block.fields(128, 64, 2, 32)).apply("sub", 32)
    return _scaled(_scaled(block.half(208), block.bytes(192, 16)), quants)


@kernel
def _decode_q4_0(blocks: Array, values: Array) -> None:
    _q4_0(blocks, values)


@kernel
def _decode_q4_1(blocks: Array, values: Array) -> None:
    _q4_1(blocks, values)


@kernel
def _decode_q5_0(blocks: Array, values: Array) -> None:
    _q5_0(blocks, values)


@kernel
def _decode_q5_1(blocks: Array, values: Array) -> None:
    _q5_1(blocks, values)


@kernel
def _decode_q8_0(blocks: Array, values: Array) -> None:
    _q8_0(blocks, values)


@kernel
def _decode_q2_k(blocks: Array, values: Array) -> None:
    _q2_k(blocks, values)


@kernel
def _decode_q3_k(blocks: Array, values: Array) -> None:
    _q3_k(blocks, values)


@kernel
def _decode_q4_k(blocks: Array, values: Array) -> None:
    _q4_k(blocks, values)


@kernel
def _decode_q5_k(blocks: Array, values: Array) -> None:
    _q5_k(blocks, values)


@kernel
def _decode_q6_k(blocks: Array, values: Array) -> None:
    _q6_k(blocks, values)


DECODERS: dict[str, Callable[[Array, Array], None]] = {
    "Q4_0": _decode_q4_0,
    "Q4_1": _decode_q4_1,
    "Q5_0": _decode_q5_0,
    "Q5_1": _decode_q5_1,
    "Q8_0": _decode_q8_0,
    "Q2_K": _decode_q2_k,
    "Q3_K": _decode_q3_k,
    "Q4_K": _decode_q4_k,
    "Q5_K": _decode_q5_k,
    "Q6_K": _decode_q6_k,
}
"""A kernel for each type, so that only those of the file at hand are compiled."""
