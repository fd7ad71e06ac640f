"""The codes and scales of some rows of a quantized matrix, in the forms that the kernels take.

What is small or lies crosswise is read for a band of many rows at once: chunk by chunk, the calls
would cost more than the decoding. Importing this does not import numba.
"""

from collections.abc import Callable
from functools import cached_property
from threading import Lock

import numpy as np

from tensorloupe.anatomy.quantization.arrays import FLOAT32, ByIndex, Spread
from tensorloupe.anatomy.quantization.packed import Unpacked
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import storage_order
from tensorloupe.tensor.dtypes import Array, convert

_SCALES_IN_BAND = 256 * 1024
_CROSSED_BYTES_IN_BAND = 8 * 1024 * 1024
_BANDS_KEPT = 4
_SMALL_TURN = 4096


class _Bands:
    """An array's rows, from bands that all threads share. A band goes when it has been used up."""

    def __init__(self, array: LazyArray, size: int, prepare: Callable[[Array], Array]) -> None:
        self._array, self._prepare, self._lock = array, prepare, Lock()
        self._height = 1 << max(size // array.shape[-1], 1).bit_length() - 1
        self._kept: dict[tuple[tuple[int, ...], int], Array] = {}

    def rows(self, matrix: tuple[int, ...], start: int, stop: int) -> Array:
        number, first = divmod(start, self._height)
        part = self._band(matrix, number)[first : first + stop - start]
        if len(part) == stop - start:
            return part
        heights = range(number + 1, -(-stop // self._height))
        return np.concatenate([part, *(self._band(matrix, n) for n in heights)])[: stop - start]

    def _band(self, matrix: tuple[int, ...], number: int) -> Array:
        with self._lock:
            if (band := self._kept.get((matrix, number))) is None:
                if len(self._kept) >= _BANDS_KEPT:
                    del self._kept[next(iter(self._kept))]
                *_, height, width = self._array.shape
                rows = range(height)[number * self._height : (number + 1) * self._height]
                region = (*(range(at, at + 1) for at in matrix), rows, range(width))
                values = np.asarray(self._array.read(region), self._array.dtype)
                band = self._kept[matrix, number] = self._prepare(values[(0,) * len(matrix)])
            return band


class ScaleRows:
    def __init__(self, scales: Spread | ByIndex) -> None:
        self._scales = scales
        self._bands = _Bands(scales.source, _SCALES_IN_BAND, _as_floats)

    @cached_property
    def run(self) -> int:
        """How many neighbours share a scale, or 0 if each has an index."""
        scales, width = self._scales, self._scales.shape[-1]
        if isinstance(scales, Spread):
            return min(scales.block[-1], width)
        run = int(np.count_nonzero(self._groups == 0))
        is_even = run and np.array_equal(self._groups, np.arange(width) // run)
        return run if is_even else 0

    @cached_property
    def _groups(self) -> Array:
        assert isinstance(self._scales, ByIndex)
        return self._scales.picks(range(self._scales.shape[-1]))

    def take(self, matrix: tuple[int, ...], rows: range, columns: range) -> Array:
        """A row of float32 for each row: those that the columns need, if they lie in runs."""
        scales, run = self._scales, self.run
        *outer, height, _ = scales.block if isinstance(scales, Spread) else [1] * len(scales.shape)
        matrix = tuple(at // size for at, size in zip(matrix, outer, strict=True))
        first = rows.start // height
        part = self._bands.rows(matrix, first, (rows.stop - 1) // height + 1)
        if run:
            part = part[:, columns.start // run : -(-columns.stop // run)]
        if height > 1:
            part = part[np.arange(rows.start, rows.stop) // height - first]
        return np.ascontiguousarray(part)

    def fill(self, matrix: tuple[int, ...], rows: range, columns: range, values: Array) -> None:
        from tensorloupe.measure.kernels.codes import fill, fill_by_index

        scales = self.take(matrix, rows, columns)
        if self.run == 1:
            values[:] = scales
        elif self.run:
            fill(scales, self.run, values)
        else:
            fill_by_index(scales, self._groups[columns.start : columns.stop], values)


class CodeRows:
    def __init__(self, codes: LazyArray) -> None:
        self._codes = codes
        self._packed = codes if isinstance(codes, Unpacked) and _is_regular(codes) else None
        self._words = words = self._packed.words if self._packed else codes
        is_crossed = min(words.shape[-2:]) > 1 and storage_order(words)[-1] == len(words.shape) - 2
        size = _CROSSED_BYTES_IN_BAND // words.dtype.itemsize
        self._bands = _Bands(words, size, lambda band: band) if is_crossed else None

    def take(self, matrix: tuple[int, ...], rows: range, columns: range) -> tuple[Array, int]:
        """Rows of bytes with one or two codes each, and the `flip` that their decoder needs."""
        from tensorloupe.measure.kernels.codes import unpack_across, unpack_along

        if (packed := self._packed) is None:
            codes = self._read(matrix, rows, columns)
            return _as_bytes(codes), 128 if codes.dtype == np.int8 else 0
        width = 8 * packed.words.dtype.itemsize
        if packed.axis == len(packed.shape) - 1:
            wanted = range(
                columns.start * packed.bits // width, -(-columns.stop * packed.bits // width)
            )
            raw = self._read(matrix, rows, wanted).view(np.uint8)
            if packed.bits in (4, 8):
                return _as_bytes(raw[:, : len(columns) * packed.bits // 8]), 4 * bool(packed.order)
            codes = np.empty((len(rows), len(columns)), np.uint8)
            unpack_along(_as_bytes(raw), packed.bits, codes)
        else:
            at, shifts = packed.places(rows)
            first = int(at.min())
            words = self._read(matrix, range(first, int(at.max()) + 1), columns)
            codes, mask = np.empty((len(rows), len(columns)), np.uint8), 2**packed.bits - 1
            unpack_across(words.view(f"u{words.itemsize}"), at - first, shifts, mask, codes)
        return _as_bytes(codes), 0

    def _read(self, matrix: tuple[int, ...], rows: range, columns: range) -> Array:
        if self._bands:
            band = self._bands.rows(matrix, rows.start, rows.stop)
            return _row_major(band[:, columns.start : columns.stop])
        region = (*(range(at, at + 1) for at in matrix), rows, columns)
        return self._words.values(region).reshape(len(rows), len(columns))


def _is_regular(codes: Unpacked) -> bool:
    """Whether a kernel can unpack them."""
    width, rank = 8 * codes.words.dtype.itemsize, len(codes.shape)
    if codes.axis == rank - 1:
        return not codes.order or (codes.bits, codes.order) == (4, (1, 0))
    return codes.axis == rank - 2 and width <= 32 and width % codes.bits == 0


def _as_bytes(codes: Array) -> Array:
    raw = np.ascontiguousarray(codes).view(np.uint8)
    raw.setflags(write=False)  # numba would compile a second kernel for writable arrays.
    return raw


def _as_floats(band: Array) -> Array:
    floats = convert(_row_major(band), FLOAT32)
    return floats if floats.flags.writeable else floats.copy()


def _row_major(values: Array) -> Array:
    is_plain = values.flags.aligned and values.itemsize in (1, 2, 4, 8)
    if values.flags.c_contiguous or values.size < _SMALL_TURN or not is_plain:
        return np.require(values, requirements=("C", "A"))
    from tensorloupe.measure.kernels.transposition import transpose_into

    turned, bits = np.empty(values.shape, values.dtype), f"u{values.itemsize}"
    source = values.T.view(bits)
    source.setflags(write=False)
    transpose_into(turned.view(bits), source)
    return turned
