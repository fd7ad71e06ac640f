"""Values as CSV: one matrix as it is, and anything else as rows of name, index and value."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tensorloupe.formats.writers.target import Stream, Target
from tensorloupe.report.spreadsheet import write_csv
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import DType, is_numeric, to_python
from tensorloupe.tensor.regions import unravel

_BATCH_VALUES = 16 * 1024
_LONG_DOUBLES = "gG"


def _write(path: Path, streams: Sequence[Stream], metadata: Mapping[str, str]) -> None:
    first = streams[0]
    if len(streams) > 1 or len(first.shape) > 2 or not is_numeric(first.dtype):
        write_csv(path, _rows(streams))
        return
    # Numbers need no quotes, and without a byte order mark `numpy.loadtxt` reads them.
    width = first.shape[1] if len(first.shape) == 2 else 1
    with path.open("w", encoding="ascii", newline="") as file:
        cells = enumerate(_cells(first), 1)
        file.writelines(cell + ("," if count % width else "\r\n") for count, cell in cells)


def _rows(streams: Sequence[Stream]) -> Iterator[Sequence[str]]:
    yield "name", "index", "value"
    for stream in streams:
        for position, cell in enumerate(_cells(stream)):
            yield stream.name, text.index(unravel(position, stream.shape)), cell


def _cells(stream: Stream) -> Iterator[str]:
    for _, values in stream.pieces():
        for value in to_python(values):
            yield value if isinstance(value, str) else text.exact(value, stream.dtype)


def _holds(dtype: DType) -> bool:
    return dtype.char not in _LONG_DOUBLES


TARGET = Target(_write, _holds, piece_values=_BATCH_VALUES)
