"""What kernels are made of: per-value operations that LLVM can vectorise.

numba has no 16-bit floats, so they travel as integers: see `operands.py`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

_HALF_EXPONENT = 0x7C00 << 13
_HALF_REBIAS = (127 - 15) << 23
_SMALLEST_NORMAL_HALF = np.float32(2.0**-14)


def load(item: Any) -> Any:
    """An operand's item as a float32, or as a float64 if it is one. For kernels only."""
    raise NotImplementedError


def _load(item: Any) -> Callable[[Any], Any]:
    def bfloat16(item: Any) -> Any:
        return np.uint32(np.uint32(item) << 16).view(np.float32)

    def float16(item: Any) -> Any:
        # By bit arithmetic: LLVM's own conversion needs a library call where there is no F16C.
        rest = np.int32((item & 0x7FFF) << 13)
        exponent = np.int32(rest & _HALF_EXPONENT)
        bits = np.int32(rest + _HALF_REBIAS)
        if exponent == _HALF_EXPONENT:
            bits = np.int32(bits + _HALF_REBIAS)
        size = np.int32(bits).view(np.float32)
        if exponent == 0:
            size = np.int32(bits + (1 << 23)).view(np.float32) - _SMALLEST_NORMAL_HALF
        return -size if item < 0 else size

    def itself(item: Any) -> Any:
        return item

    return {types.uint16: bfloat16, types.int16: float16}.get(item, itself)


# numba compares signatures, annotations included, and the implementations return other things.
overload(load, strict=False)(_load)


def _extreme(name: str) -> Any:
    def typer(context: Any, x: Any, y: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = args[0].type
            function = cgutils.get_or_insert_function(
                builder.module,
                ir.FunctionType(kind, [kind, kind]),
                f"llvm.{name}.{kind.intrinsic_name}",
            )
            return builder.call(function, args, fastmath=("nnan", "nsz"))

        return x(x, x), generate

    return intrinsic(typer)


# These two assume that there is no NaN, which lets them vectorise. A kernel learns from its sums
# whether there was one, and then must not look at their results.
lesser = _extreme("minnum")
greater = _extreme("maxnum")
