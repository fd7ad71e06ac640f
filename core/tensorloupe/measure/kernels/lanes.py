"""How kernels read an operand's items as floats. Importing this imports numba.

numba has no 16-bit floats, so they travel as integers: see `operands.py`.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tensorloupe.measure.kernels.vectors import SINGLE, WORD, Vector

_HALF_EXPONENT = 0x7C00 << 13
_HALF_REBIAS = (127 - 15) << 23
_SMALLEST_NORMAL_HALF = 2.0**-14


def decoded(context: Any, items: Vector, dtype: Any) -> Vector:
    """Items as float32, or as float64 if they are that."""
    if dtype == types.uint16:
        return items.cast("zext", WORD).apply("shl", 16).cast("bitcast", SINGLE)
    if dtype != types.int16:
        return items
    triple, _, features = context.codegen().magic_tuple()
    if triple.startswith(("aarch64", "arm64")) or "+f16c" in features.split(","):
        return items.cast("bitcast", ir.HalfType()).cast("fpext", SINGLE)
    return _halves_by_arithmetic(items)


def _halves_by_arithmetic(items: Vector) -> Vector:
    """Without an instruction for it, LLVM would call a library that may not be there."""
    word = items.cast("sext", WORD)
    rest = word.apply("and_", 0x7FFF).apply("shl", 13)
    exponent = rest.apply("and_", _HALF_EXPONENT)
    bits = rest.apply("add", _HALF_REBIAS)
    bits = exponent.holds("==", _HALF_EXPONENT).choose(bits.apply("add", _HALF_REBIAS), bits)
    subnormal = bits.apply("add", 1 << 23).cast("bitcast", SINGLE) - _SMALLEST_NORMAL_HALF
    bits = exponent.holds("==", 0).choose(subnormal.cast("bitcast", WORD), bits)
    return bits.apply("or_", word.apply("and_", -(1 << 31))).cast("bitcast", SINGLE)


def _load(typing_context: Any, item: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return decoded(context, Vector(builder, args[0]), item).value

    return (item if item == types.float64 else types.float32)(item), generate


load: Callable[[Any], Any] = intrinsic(_load)
"""One item, `decoded`. For kernels only."""
