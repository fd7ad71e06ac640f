"""Reading quantized weights and their steps through kernels. Importing this does not import numba.

Only full passes do so. What a kernel cannot take is left to numpy, which gives the same values.
"""

from math import lcm, prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorloupe.anatomy.quantization.arrays import FLOAT32, ByIndex, Spread
from tensorloupe.anatomy.quantization.coded import Coded
from tensorloupe.anatomy.quantization.packed import Unpacked
from tensorloupe.measure.kernels.bands import CodeRows, ScaleRows
from tensorloupe.measure.kernels.blocks import with_decoder
from tensorloupe.measure.kernels.operands import FEWEST_FOR_KERNEL
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.arrays.stores import RowMajorStore
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.arrays.views import View
from tensorloupe.tensor.dtypes import BFLOAT16, Array
from tensorloupe.tensor.regions import Region, extent, ravel, regions_of_run, whole

if TYPE_CHECKING:
    from tensorloupe.measure.kernels.rounded import Decoding

_LANES = 8
_NO_LEVELS = np.empty(0, FLOAT32)
_NO_CODES = np.frombuffer(b"", np.uint8).reshape(0, 0)
_ONE = np.ones(1, FLOAT32)
_NO_BIAS = np.array([-0.0], FLOAT32)  # Adding +0 would change the sign of a zero.


def compiled(array: LazyArray) -> LazyArray:
    """The same values, for one pass."""
    if array.size < FEWEST_FOR_KERNEL:
        return array
    if not isinstance(array, Coded | Spread | ByIndex):
        return array.over(lambda part: with_decoder(compiled(part)))
    if len(array.shape) < 2:
        return array
    is_spread = isinstance(array, Spread | ByIndex) and array.dtype == FLOAT32
    return _ByKernel(array) if is_spread or _is_decodable(array) else array


class Rows(NamedTuple):
    """Whole rows of one matrix."""

    array: "_ByKernel"
    matrix: tuple[int, ...]
    rows: range

    @property
    def width(self) -> int:
        return self.array.shape[-1]

    def decoding(self) -> "Decoding | None":
        """None unless one call of a kernel gives their values."""
        base = self.array.base
        if self.width % _LANES or (isinstance(base, Coded) and base.rounded_to is not None):
            return None
        return self.array.decoding(self.matrix, self.rows, range(self.width))


def rows_in(array: LazyArray, region: Region) -> Rows | None:
    """Of a compiled array, if the region is such rows."""
    if isinstance(array, View) and array.axes == tuple(range(len(array.base.shape))):
        is_whole = array.picks == whole(array.base.shape)
        return rows_in(array.base, region) if is_whole else None
    if isinstance(array, Strided) and isinstance(array.store, RowMajorStore):
        start, last = (ravel(tuple(span[at] for span in region), array.shape) for at in (0, -1))
        if array.has_own_strides or array.offset or last - start + 1 != prod(extent(region)):
            return None
        first, *others = regions_of_run(array.store.array.shape, start, last + 1)
        return None if others else rows_in(array.store.array, first)
    if not isinstance(array, _ByKernel):
        return None
    *outer, rows, columns = region
    if rows.step != 1 or len(columns) != array.shape[-1] or any(len(span) > 1 for span in outer):
        return None
    return Rows(array, tuple(span[0] for span in outer), rows)


def _is_decodable(array: LazyArray) -> bool:
    if not isinstance(array, Coded) or array.shape[-1] % _LANES:
        return False
    is_byte = array.codes.dtype.itemsize == 1
    is_level = array.levels is not None or array.codes.dtype in (np.uint8, np.int8)
    parts = (p for p in (array.scales, array.zeros, array.biases) if isinstance(p, LazyArray))
    is_spread = all(isinstance(each, Spread | ByIndex) for each in parts)
    return is_byte and is_level and is_spread and array.rounded_to in (None, BFLOAT16)


class _ByKernel(LazyArray):
    """It is row-major whatever its storage is, since codes are far cheaper to turn than values."""

    __slots__ = ("_codes", "_factors", "_levels", "_zero", "base")

    def __init__(self, base: LazyArray) -> None:
        super().__init__(FLOAT32, base.shape)
        self.base = base
        coded = base if isinstance(base, Coded) else None
        parts = (coded.scales, coded.zeros, coded.biases) if coded else (base, 0, None)
        self._factors = [ScaleRows(p) if isinstance(p, Spread | ByIndex) else None for p in parts]
        self._codes = CodeRows(coded.codes) if coded else None
        self._levels = _NO_LEVELS if coded is None or coded.levels is None else coded.levels
        self._zero = np.array([0 if self._factors[1] else parts[1]], FLOAT32)

    def __reduce__(self) -> tuple[type["_ByKernel"], tuple[LazyArray]]:
        return _ByKernel, (self.base,)

    @property
    def backing(self) -> Backing:
        return self.base.backing

    def made_of(self, region: Region) -> list[tuple[LazyArray, Region]]:
        return [(self.base, region)]

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        *outer, rows, columns = region
        runs = {each.run for each in self._factors if each}
        if rows.step != 1 or not self._is_aligned(columns, runs):
            return self.base.read(region, buffer)
        shape = extent(region)
        size = prod(shape) * FLOAT32.itemsize
        fits = buffer is not None and size <= buffer.size
        room = buffer[:size] if buffer is not None and fits else np.empty(size, np.uint8)
        values = room.view(FLOAT32).reshape(shape)
        for place in np.ndindex(shape[:-2]) if outer else [()]:
            matrix = tuple(span[at] for span, at in zip(outer, place, strict=True))
            self._decode(matrix, rows, columns, values[place])
        return values

    def _is_aligned(self, columns: range, runs: set[int]) -> bool:
        if columns.step != 1 or len(columns) % _LANES:
            return False
        if len(columns) == self.shape[-1]:
            return True
        packed = isinstance(self.base, Coded) and isinstance(self.base.codes, Unpacked)
        unit = lcm(*(run for run in runs if 0 < run < self.shape[-1]), 64 if packed else 1)
        return columns.start % unit == 0 and (not packed or len(columns) % 64 == 0)

    def decoding(self, matrix: tuple[int, ...], rows: range, columns: range) -> "Decoding | None":
        """None where neighbours have scales of their own."""
        run, *others = {each.run for each in self._factors if each}
        if others or not run or run % _LANES:
            return None
        scales, zeros, biases = (
            each.take(matrix, rows, columns).reshape(-1) if each else usual
            for each, usual in zip(self._factors, (self._zero, self._zero, _NO_BIAS), strict=True)
        )
        codes, flip = self._codes.take(matrix, rows, columns) if self._codes else (_NO_CODES, 0)
        return codes, self._levels, scales, zeros, biases, run, flip

    def _decode(self, matrix: tuple[int, ...], rows: range, columns: range, values: Array) -> None:
        from tensorloupe.measure.kernels.codes import decode, round_to_bfloat16

        base, (scales, zeros, biases) = self.base, self._factors
        if not (isinstance(base, Coded) and self._codes):
            assert scales
            scales.fill(matrix, rows, columns, values)
            return
        if given := self.decoding(matrix, rows, columns):
            decode(*given[:5], values, *given[5:])
        else:
            codes, flip = self._codes.take(matrix, rows, columns)
            decode(codes, self._levels, _ONE, self._zero, _NO_BIAS, values, len(columns), flip)
            spread = np.empty_like(values)
            for each, apply in ((zeros, np.subtract), (scales, np.multiply), (biases, np.add)):
                if each:
                    each.fill(matrix, rows, columns, spread)
                    with np.errstate(all="ignore"):
                        apply(values, spread, out=values)
        if base.rounded_to is not None:
            round_to_bfloat16(values.reshape(-1).view(np.uint32))
