"""A tensor as a matrix, and sums along its rows and columns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.chunks import Chunk
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_fold
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import Array, as_reals
from tensorloupe.tensor.regions import Region

LONGEST = 2**22
"""The most rows, or columns, whose sums are kept."""


class _Sums(NamedTuple):
    region: Region
    rows: Array
    columns: Array


def as_matrix(array: LazyArray) -> LazyArray | None:
    """The first axis by all the others. Axes of length 1 do not count."""
    lengths = [length for length in array.shape if length != 1]
    if len(lengths) < 2 or not array.size:
        return None
    return reshape(array, (lengths[0], -1))


def line_sums(terms: Callable[..., Array], job: Job, *matrices: LazyArray) -> tuple[Array, Array]:
    """Of each row and each column of `terms(region, *values)`."""
    (total,) = run_fold(_LineFold(terms, matrices), job)
    return total.rows, total.columns


def line_norms(matrix: LazyArray, unit: float, job: Job) -> list[Array]:
    """Of the rows and of the columns, in a unit that keeps the squares from overflowing."""

    def squares(_: Region, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(np.square(as_reals(values) / unit))

    return list(map(np.sqrt, line_sums(squares, job, matrix)))


class _LineFold(Fold[list[_Sums]]):
    def __init__(self, terms: Callable[..., Array], matrices: tuple[LazyArray, ...]) -> None:
        self.arrays = matrices
        self._terms = terms

    def empty(self) -> list[_Sums]:
        return [_Sums((), *map(np.zeros, self.arrays[0].shape))]

    def measure(self, chunk: Chunk, /, *values: Array) -> list[_Sums]:
        terms = self._terms(chunk.region, *values)
        return [_Sums(chunk.region, terms.sum(1), terms.sum(0))]

    def merge(self, first: list[_Sums], second: list[_Sums], /) -> list[_Sums]:
        total = first[0]
        if total.region:  # Only the whole's is worth adding to.
            return first + second
        for (down, across), rows, columns in second:
            total.rows[down.start : down.stop] += rows
            total.columns[across.start : across.stop] += columns
        return first
