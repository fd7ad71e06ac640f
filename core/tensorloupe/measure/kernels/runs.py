"""The kernels of `loops.py`, over many reads and many segments. Importing this imports numba.

`stretches.py` calls these, and says what the arguments are. Each gives the number of the first read
that it has not measured, and whether it stopped at a notable one. A descriptor of −1 stands for
values that are in their buffer already.
"""

import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tensorloupe.measure.kernels.compiler import kernel
from tensorloupe.measure.kernels.lanes import load
from tensorloupe.measure.kernels.loops import difference, moments
from tensorloupe.tensor.dtypes import Array

_File: TypeAlias = tuple[int, int]
"""A descriptor, and the offset in bytes of the value at position 0."""
_Plan: TypeAlias = tuple[Array, Array, Array]
"""The reads, and the segments' starts and sizes."""


def _pread(typing_context: Any, descriptor: Any, values: Any, size: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, long, pointer = ir.IntType(32), ir.IntType(64), cgutils.voidptr_t
        if not hasattr(os, "pread"):  # A symbol that the system lacks would end the process.
            return long(-1)
        kind = ir.FunctionType(long, [word, pointer, long, long])
        data = context.make_array(signature.args[1])(context, builder, args[1]).data
        given = [builder.trunc(args[0], word), builder.bitcast(data, pointer), *args[2:]]
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "pread"), given)

    return types.int64(types.int64, values, types.int64, types.int64), generate


_read_at: Callable[[int, Array, int, int], int] = intrinsic(_pread)


@kernel
def _fetched(file: _File, values: Array, start: int, count: int) -> bool:
    """Whatever goes wrong is left to the storage, which reads again and says why."""
    size, offset = count * values.itemsize, file[1] + start * values.itemsize
    return file[0] < 0 or (count <= values.size and _read_at(file[0], values, size, offset) == size)


@kernel
def moments_of(
    file: _File,
    values: Array,
    plan: _Plan,
    wanted: tuple[int, int],
    table: Array,
    notable: float,
    is_cancelled: Array,
    marks: tuple[int, Array, Array, Array],
) -> tuple[int, bool]:
    reads, starts, sizes = plan
    for n in range(wanted[0], wanted[1]):
        start, is_notable = reads[n, 2], False
        if is_cancelled[0] or not _fetched(file, values, start, reads[n, 3]):
            return n, False
        for k in range(reads[n, 0], reads[n, 1]):
            at, r = starts[k] - start, table[k]
            part = values[at : at + sizes[k]]
            r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8], r[9] = moments(part)
            is_notable |= r[0] == 0 or r[1] >= notable
            if marks[0]:
                _mark(part, starts[k], starts[0], marks)
        if is_notable:
            return n + 1, True
    return wanted[1], False


@kernel
def _mark(values: Array, start: int, origin: int, marks: tuple[int, Array, Array, Array]) -> None:
    """The rows that begin among the values. The first after `origin` has the first place."""
    width, mixers, hashes, peaks = marks
    for row in range(-(-start // width), (start + values.size - mixers.size) // width + 1):
        at, mixed, peak = row * width - start, np.uint64(0), np.float32(0)
        for n in range(mixers.size):
            value = np.float32(load(values[at + n]))
            mixed += np.uint64(value.view(np.uint32)) * mixers[n]
            if abs(value) > peak or value != value:
                peak = abs(value)
        place = row + -origin // width
        hashes[place], peaks[place] = mixed, peak


@kernel
def differences_of(
    file_a: _File,
    file_b: _File,
    a: Array,
    b: Array,
    plan: _Plan,
    wanted: tuple[int, int],
    table: Array,
    notable: float,
    is_cancelled: Array,
    lines: tuple[int, Array],
) -> tuple[int, bool]:
    (reads, starts, sizes), (width, squares) = plan, lines
    for n in range(wanted[0], wanted[1]):
        start, count, is_notable = reads[n, 2], reads[n, 3], False
        if is_cancelled[0] or not _fetched(file_a, a, start, count):
            return n, False
        if not _fetched(file_b, b, start, count):
            return n, False
        for k in range(reads[n, 0], reads[n, 1]):
            at, size, r = starts[k] - start, sizes[k], table[k]
            first = (starts[k] - starts[0]) // width if width else 0
            rows = squares[first : first + size // width] if width else r[:1]
            figures = difference(a[at : at + size], b[at : at + size], rows)
            r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8], r[9] = figures
            is_notable |= r[0] == 0 or r[1] >= notable
        if is_notable:
            return n + 1, True
    return wanted[1], False
