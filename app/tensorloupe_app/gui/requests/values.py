"""Requests for single values, and for tables as text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tensorloupe.engine.job import Job
from tensorloupe.report.spreadsheet import tab_separated, write_csv
from tensorloupe.storage.output import written_whole
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Value, to_python
from tensorloupe.tensor.planes import Cell
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.requests.base import Request

_TEXT_BLOCK = 16_384


class Values(NamedTuple):
    by_cell: dict[Cell, tuple[Value, ...]]
    """One value for each matrix."""


@dataclass(frozen=True, eq=False)
class ReadValues(Request):
    """Answers with the `Values` of a small block."""

    activity = "reading"
    matrices: tuple[LazyArray, ...]
    rows: range
    columns: range

    def run(self, job: Job) -> Iterator[Values]:
        sides = [to_python(matrix.values((self.rows, self.columns))) for matrix in self.matrices]
        cells = ((row, column) for row in self.rows for column in self.columns)
        yield Values(dict(zip(cells, zip(*sides, strict=True), strict=True)))


def exact_rows(matrix: LazyArray, rows: range, columns: range) -> Iterator[list[str]]:
    """A block's values as text, read as they are needed."""
    step = max(_TEXT_BLOCK // max(len(columns), 1), 1)
    for start in range(0, len(rows), step):
        for values in matrix.values((rows[start : start + step], columns)):
            yield [
                v if isinstance(v, str) else text.exact(v, matrix.dtype) for v in to_python(values)
            ]


@dataclass(frozen=True, eq=False)
class Copy(Request):
    """Answers with the text for the clipboard."""

    activity = "copying"
    rows: Iterable[Sequence[str]]

    def run(self, job: Job) -> Iterator[str]:
        yield tab_separated(_cancellable(self.rows, job))


@dataclass(frozen=True, eq=False)
class SaveCsv(Request):
    """Answers with the path, once it is written."""

    activity = "saving"
    rows: Iterable[Sequence[str]]
    path: Path
    sources: tuple[Snapshot, ...]

    def run(self, job: Job) -> Iterator[Path]:
        with written_whole(self.path, self.sources) as temporary:
            write_csv(temporary, _cancellable(self.rows, job))
        yield self.path


def _cancellable(rows: Iterable[Sequence[str]], job: Job) -> Iterator[Sequence[str]]:
    for row in rows:
        job.check()
        yield row
