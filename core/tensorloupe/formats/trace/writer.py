"""Writing a trace as its values come, in bounded memory and with no framework."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from math import prod
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple, Self

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.type_codes import DTYPES
from tensorloupe.formats.trace.manifest import metadata_of
from tensorloupe.formats.trace.names import SKETCHES
from tensorloupe.storage.output import TRACE, Reading, check_writable, written_whole
from tensorloupe.system.errors import Error, cause_of
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.calls import Sketch, Trace
from tensorloupe.tensor.dtypes import Array, DType, Kind, as_reals, convert, kind_of, native
from tensorloupe.tensor.regions import Region, Shape, regions_of_run

_CODES = {name: code for code, name in DTYPES.items()}
_STAND_INS = {Kind.INTEGER: np.int8, Kind.FLOAT: np.float64, Kind.COMPLEX: np.complex64}
_PIECE = 2**21
"""Values that are in memory at once."""


class _Stored(NamedTuple):
    dtype: DType
    shape: Shape
    start: int
    """In the spool of its width."""


class TraceWriter:
    """A context manager. `path` is touched only by `finish`, and only if it is a trace or absent.

    The header comes first in the file and is known last, so values wait in nameless files beside
    it. There is one for each width of type, which keeps every tensor aligned.
    """

    def __init__(self, path: Path, sources: Iterable[Reading] = ()) -> None:
        self._path, self._sources = path, tuple(sources)
        check_writable(path, self._sources, TRACE)
        self._files = ExitStack()
        self._spools: dict[int, IO[bytes]] = {}
        self._ends: dict[int, int] = {}
        self._stored: dict[str, _Stored] = {}
        self._repeats: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._files.close()

    def add(self, name: str, values: Array | LazyArray) -> str:
        """Copies the values now. Gives their name, which ends in `#2` or so if it was taken."""
        array = values if isinstance(values, LazyArray) else InMemory(np.asarray(values))
        dtype = _stored_as(name, array.dtype)
        width = dtype.itemsize
        start = self._ends.get(width, 0)
        try:
            if width not in self._spools:
                spool = TemporaryFile(dir=self._path.parent)  # noqa: SIM115
                self._files.callback(_discard, spool)
                self._spools[width] = spool
            self._spools[width].seek(start)  # Over what a failed one has left.
            for region in _pieces(array.shape):
                piece = np.ascontiguousarray(convert(array.read(region), dtype))
                self._spools[width].write(piece.reshape(-1).view(np.uint8).data)
        except OSError as error:
            raise Error(f"{self._path} cannot be written: {cause_of(error)}.") from None
        self._ends[width] = start + prod(array.shape) * width
        unique = name
        while unique in self._stored or unique == "__metadata__":
            self._repeats[name] = self._repeats.get(name, 1) + 1
            unique = f"{name}#{self._repeats[name]}"
        self._stored[unique] = _Stored(dtype, array.shape, start)
        return unique

    def sketch(
        self, place: str, name: str, values: Array | LazyArray, dtype: str = "", error: float = 0.0
    ) -> Sketch:
        """Stores the sums of a weight or a gradient. `dtype` is for one that has been decoded."""
        array = values if isinstance(values, LazyArray) else InMemory(np.asarray(values))
        rows, columns, norm = _sums(array)
        stem = f"{SKETCHES}{place}/{name}"
        sums = self.add(f"{stem}/row_sums", rows), self.add(f"{stem}/column_sums", columns)
        return Sketch(name, array.shape, dtype or array.dtype.name, norm, *sums, error)

    def finish(self, trace: Trace) -> None:
        """Writes the file, whole or not at all."""
        widths = sorted(self._ends, reverse=True)
        header = self._header(trace, widths)
        with written_whole(self._path, self._sources, TRACE) as draft, draft.open("wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            for width in widths:
                with self._spools[width] as spool:
                    spool.truncate(self._ends[width])
                    spool.seek(0)
                    shutil.copyfileobj(spool, file, 2**22)

    def _header(self, trace: Trace, widths: Sequence[int]) -> bytes:
        bases = {w: sum(self._ends[wider] for wider in widths if wider > w) for w in widths}
        fields: dict[str, object] = {"__metadata__": metadata_of(trace)}
        for name, (dtype, shape, start) in self._stored.items():
            begin = bases[dtype.itemsize] + start
            span = begin, begin + prod(shape) * dtype.itemsize
            fields[name] = {"dtype": _CODES[dtype.name], "shape": shape, "data_offsets": span}
        header = json.dumps(fields, separators=(",", ":")).encode()
        limits.check(str(self._path), len(header) + 8, limits.HEADER_BYTES, "bytes of header")
        return header + b" " * (-len(header) % 8)


def _discard(spool: IO[bytes]) -> None:
    with suppress(OSError):  # On a full disk, closing fails to write what nobody wants any more.
        spool.close()


def _stored_as(name: str, dtype: DType) -> DType:
    if dtype.name in _CODES:
        return native(dtype)
    if (kind := kind_of(dtype)) is Kind.OTHER:
        raise Error(f"{name!r} does not hold numbers, so a trace cannot keep it.")
    return np.dtype(_STAND_INS[kind])


def _pieces(shape: Shape) -> Iterator[Region]:
    size = prod(shape)
    for start in range(0, size, _PIECE):
        yield from regions_of_run(shape, start, min(start + _PIECE, size))


def _sums(array: LazyArray) -> tuple[Array, Array, float]:
    rows, columns = np.zeros(prod(array.shape[:1])), np.zeros(array.shape[1:])
    squares = 0.0
    with np.errstate(all="ignore"):
        for region in _pieces(array.shape):
            values = np.atleast_1d(as_reals(array.read(region)))
            first, *rest = [slice(span.start, span.stop) for span in region or (range(1),)]
            rows[first] += values.reshape(len(values), -1).sum(axis=1)
            columns[tuple(rest)] += values.sum(axis=0)
            flat = values.reshape(-1)
            squares += float(np.einsum("i,i", flat, flat))
    return rows, columns.reshape(-1), squares**0.5
