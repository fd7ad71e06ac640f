"""Reading quantized weights and their steps through kernels. Importing this does not import numba.

Only full passes do so. What a kernel cannot take is left to numpy, which gives the same values.
"""

from math import lcm

import numpy as np

from tensorloupe.anatomy.quantization.arrays import FLOAT32, ByIndex, Spread
from tensorloupe.anatomy.quantization.coded import Coded
from tensorloupe.anatomy.quantization.packed import Unpacked
from tensorloupe.measure.kernels.bands import CodeRows, ScaleRows
from tensorloupe.tensor.arrays.derived import Derived
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.arrays.stores import RowMajorStore
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.arrays.views import View
from tensorloupe.tensor.dtypes import BFLOAT16, Array
from tensorloupe.tensor.regions import Region, extent

_LANES = 8
_FEWEST_VALUES = 64 * 1024
"""numpy has done with fewer before a kernel is loaded."""
_NO_LEVELS = np.empty(0, FLOAT32)
_NO_BIAS = np.array([-0.0], FLOAT32)  # Adding +0 would change the sign of a zero.


def compiled(array: LazyArray) -> LazyArray:
    """The same values, for one pass."""
    if isinstance(array, View) and (base := compiled(array.base)) is not array.base:
        return View(base, array.picks, array.axes, array.shape)
    if isinstance(array, Strided) and isinstance(array.store, RowMajorStore):
        if (base := compiled(array.store.array)) is array.store.array:
            return array
        strides = array.strides if array.has_own_strides else None
        return Strided(RowMajorStore(base), array.shape, strides, array.offset)
    if len(array.shape) < 2 or array.size < _FEWEST_VALUES:
        return array
    if isinstance(array, Derived):
        return array.over(compiled)
    is_spread = isinstance(array, Spread | ByIndex) and array.dtype == FLOAT32
    return _ByKernel(array) if is_spread or _is_decodable(array) else array


def _is_decodable(array: LazyArray) -> bool:
    if not isinstance(array, Coded) or array.shape[-1] % _LANES:
        return False
    is_byte = array.codes.dtype.itemsize == 1
    is_level = array.levels is not None or array.codes.dtype in (np.uint8, np.int8)
    parts = (each for each in (array.scales, array.zeros, array.biases) if each)
    is_spread = all(isinstance(each, Spread | ByIndex) for each in parts)
    return is_byte and is_level and is_spread and array.rounded_to in (None, BFLOAT16)


class _ByKernel(LazyArray):
    """It is row-major whatever its storage is, since codes are far cheaper to turn than values."""

    __slots__ = ("_base", "_codes", "_factors")

    def __init__(self, base: LazyArray) -> None:
        super().__init__(FLOAT32, base.shape)
        self._base = base
        parts = (base.scales, base.zeros, base.biases) if isinstance(base, Coded) else (base,)
        self._factors = [
            ScaleRows(each) if isinstance(each, Spread | ByIndex) else None for each in parts
        ]
        self._codes = CodeRows(base.codes) if isinstance(base, Coded) else None

    def __reduce__(self) -> tuple[type["_ByKernel"], tuple[LazyArray]]:
        return _ByKernel, (self._base,)

    @property
    def backing(self) -> Backing:
        return self._base.backing

    def made_of(self, region: Region) -> list[tuple[LazyArray, Region]]:
        return [(self._base, region)]

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        *outer, rows, columns = region
        runs = {each.run for each in self._factors if each}
        if rows.step != 1 or not self._is_aligned(columns, runs):
            return self._base.read(region, buffer)
        shape = extent(region)
        size = int(np.prod(shape)) * FLOAT32.itemsize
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
        packed = isinstance(self._base, Coded) and isinstance(self._base.codes, Unpacked)
        unit = lcm(*(run for run in runs if 0 < run < self.shape[-1]), 64 if packed else 1)
        return columns.start % unit == 0 and (not packed or len(columns) % 64 == 0)

    def _decode(self, matrix: tuple[int, ...], rows: range, columns: range, values: Array) -> None:
        from tensorloupe.measure.kernels import codes as kernels

        base, factors = self._base, self._factors
        if not (isinstance(base, Coded) and self._codes):
            assert factors[0]
            factors[0].fill(matrix, rows, columns, values)
            return
        codes, flip = self._codes.take(matrix, rows, columns)
        levels = _NO_LEVELS if base.levels is None else base.levels
        zero = np.array([0 if isinstance(base.zeros, LazyArray) else base.zeros], FLOAT32)
        runs = {each.run for each in factors if each}
        run = runs.pop()
        if not runs and run and run % _LANES == 0:
            scales, zeros, biases = (
                each.take(matrix, rows, columns).reshape(-1) if each else usual
                for each, usual in zip(factors, (zero, zero, _NO_BIAS), strict=True)
            )
            kernels.decode(codes, levels, scales, zeros, biases, values, run, flip)
        else:  # Neighbours have scales of their own.
            kernels.decode(codes, levels, np.ones(1, FLOAT32), zero, _NO_BIAS, values, 2**40, flip)
            spread = np.empty_like(values)
            for at, apply in ((1, np.subtract), (0, np.multiply), (2, np.add)):
                if each := factors[at]:
                    each.fill(matrix, rows, columns, spread)
                    with np.errstate(all="ignore"):
                        apply(values, spread, out=values)
        if base.rounded_to is not None:
            kernels.round_to_bfloat16(values.reshape(-1).view(np.uint32))
