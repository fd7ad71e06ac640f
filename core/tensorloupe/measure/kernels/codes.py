"""Kernels that decode a `Coded` weight, to the same bits as numpy. Importing this imports numba.

A decoder takes a row of bytes for each row of values, and a scale for each `run` of a row's
values. There is a zero point and a bias for each scale too, or one for all.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tensorloupe.measure.kernels.compiler import kernel
from tensorloupe.measure.kernels.vectors import BYTE, SINGLE, WORD, Vector, joined, loaded, repeated
from tensorloupe.tensor.dtypes import Array

_LANES = 8
_LONG = ir.IntType(64)


class _Codes:
    """Eight of them, from one that is a multiple of eight."""

    def __init__(self, builder: Any, start: Any, at: Any, levels: Any, flip: Any) -> None:
        self._builder, self._start, self._at, self._levels = builder, start, at, levels
        self.flip = repeated(builder, builder.trunc(flip, WORD), _LANES)

    def nibbles(self) -> Vector:
        """`flip` is 4 where a byte's high bits come first."""
        builder = self._builder
        place = builder.gep(self._start, [builder.lshr(self._at, _LONG(1))])
        shifts = Vector(builder, ir.VectorType(WORD, _LANES)(list(range(0, 32, 4))))
        word = loaded(builder, place, WORD, 1).stretched(_LANES)
        return word.apply("lshr", shifts.apply("xor", self.flip)).apply("and_", 15)

    def bytes(self) -> Vector:
        place = self._builder.gep(self._start, [self._at])
        return loaded(self._builder, place, BYTE, _LANES).cast("zext", WORD)

    def of_sixteen(self, codes: Vector) -> Vector:
        """Their levels. A table that fills one register takes one instruction."""
        places = (self._builder.gep(self._levels, [_LONG(at)]) for at in (0, _LANES))
        low, high = (
            loaded(self._builder, place, SINGLE, _LANES).picked(codes.apply("and_", _LANES - 1))
            for place in places
        )
        return codes.holds("<", _LANES).choose(low, high)

    def of_any(self, codes: Vector) -> Vector:
        builder = self._builder
        places = (builder.extract_element(codes.value, WORD(lane)) for lane in range(_LANES))
        return joined(loaded(builder, builder.gep(self._levels, [at]), SINGLE, 1) for at in places)


def _decoder(levels_of: Callable[[_Codes], Vector] | None) -> Any:
    """A loop for kernels to call. The width of a row, and `run`, are multiples of eight."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        *arrays, run, flip = args
        codes, levels, scales, zeros, biases, values = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args, arrays, strict=False)
        )
        rows, width = cgutils.unpack_tuple(builder, values.shape)
        row_bytes = cgutils.unpack_tuple(builder, codes.shape)[1]
        groups = builder.udiv(builder.add(width, builder.sub(run, _LONG(1))), run)

        def factor(array: Any, number: Any) -> Vector:
            at = builder.select(builder.icmp_signed(">", array.nitems, _LONG(1)), number, _LONG(0))
            return repeated(builder, builder.load(builder.gep(array.data, [at])), _LANES)

        with cgutils.for_range(builder, rows) as row, cgutils.for_range(builder, groups) as group:
            source = builder.gep(codes.data, [builder.mul(row.index, row_bytes)])
            target = builder.gep(values.data, [builder.mul(row.index, width)])
            number = builder.add(builder.mul(row.index, groups), group.index)
            scale, zero, bias = (factor(array, number) for array in (scales, zeros, biases))
            start = builder.mul(group.index, run)
            end = builder.add(start, run)
            stop = builder.select(builder.icmp_signed("<", end, width), end, width)
            with cgutils.for_range_slice(builder, start, stop, _LONG(_LANES)) as (at, _):
                eight = scale.value
                if levels_of:
                    level = levels_of(_Codes(builder, source, at, levels.data, flip))
                    eight = (level - zero).apply("fmul", scale).apply("fadd", bias).value
                place = builder.bitcast(builder.gep(target, [at]), eight.type.as_pointer())
                builder.store(eight, place, align=1)
        return context.get_dummy_value()

    def typer(
        _: Any, codes: Any, levels: Any, s: Any, z: Any, b: Any, values: Any, run: Any, flip: Any
    ) -> Any:
        return types.none(codes, levels, s, z, b, values, types.int64, types.int64), generate

    return intrinsic(typer)


_scales_alone = _decoder(None)


@_decoder
def _even_nibbles(codes: _Codes) -> Vector:
    return codes.nibbles().cast("sitofp", SINGLE)


@_decoder
def _uneven_nibbles(codes: _Codes) -> Vector:
    return codes.of_sixteen(codes.nibbles())


@_decoder
def _even_bytes(codes: _Codes) -> Vector:
    """`flip` is 128 where they are signed."""
    return codes.bytes().apply("xor", codes.flip).apply("sub", codes.flip).cast("sitofp", SINGLE)


@_decoder
def _uneven_bytes(codes: _Codes) -> Vector:
    return codes.of_any(codes.bytes())


@kernel
def decode(
    codes: Array, levels: Array, s: Array, z: Array, b: Array, values: Array, run: int, flip: int
) -> None:
    """Of 4 or 8 bits. Without `levels`, a code stands for itself."""
    if codes.shape[1] < values.shape[1]:
        if levels.size:
            _uneven_nibbles(codes, levels, s, z, b, values, run, flip)
        else:
            _even_nibbles(codes, levels, s, z, b, values, run, flip)
    elif levels.size:
        _uneven_bytes(codes, levels, s, z, b, values, run, flip)
    else:
        _even_bytes(codes, levels, s, z, b, values, run, flip)


@kernel
def fill(scales: Array, run: int, values: Array) -> None:
    """Each scale over its run of a row."""
    rows, width = values.shape
    if run % _LANES == 0 and width % _LANES == 0:
        _scales_alone(scales, scales, scales, scales, scales, values, run, 0)
        return
    for row in range(rows):
        for at in range(width):
            values[row, at] = scales[row, at // run]


@kernel
def fill_by_index(scales: Array, groups: Array, values: Array) -> None:
    for row in range(values.shape[0]):
        for at in range(values.shape[1]):
            values[row, at] = scales[row, np.uint64(groups[at])]


@kernel
def unpack_along(raw: Array, bits: int, codes: Array) -> None:
    """From rows of bytes, whose fields lie end to end from the lowest bit on."""
    last = np.uint64(raw.shape[1] - 1)
    for row in range(codes.shape[0]):
        for at in range(codes.shape[1]):
            byte = np.uint64(at * bits >> 3)
            pair = raw[row, byte] | np.int64(raw[row, min(byte + np.uint64(1), last)]) << 8
            codes[row, at] = pair >> (at * bits & 7) & (1 << bits) - 1


@kernel
def unpack_across(words: Array, rows: Array, shifts: Array, mask: int, codes: Array) -> None:
    """Each row of codes has the same bits of every word in one of `rows`."""
    for row in range(codes.shape[0]):
        source, shift = np.uint64(rows[row]), np.uint32(shifts[row] & 31)
        for at in range(codes.shape[1]):
            codes[row, at] = np.uint32(words[source, at] >> shift) & mask


@kernel
def round_to_bfloat16(bits: Array) -> None:
    """The bits of float32 values, in place. A tie goes to the even one."""
    for at in range(bits.size):
        word = bits[at]
        rounded = np.uint32(word + 0x7FFF + (word >> 16 & 1)) & 0xFFFF0000
        bits[at] = word if word & 0x7FFFFFFF > 0x7F800000 else rounded
