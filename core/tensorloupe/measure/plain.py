"""Folds in plain numpy and on the calling thread, for use inside someone else's program.

A training environment may lack numba, and only the caller's own stream orders a read from an
accelerator after the write that it is meant to see.
"""

from collections.abc import Iterator
from functools import reduce

from tensorloupe.engine.chunks import Chunk, Chunks
from tensorloupe.engine.folds import Fold, P
from tensorloupe.measure.difference.fold import DifferenceFold
from tensorloupe.measure.statistics.summary import Summary, SummaryFold
from tensorloupe.measure.statistics.zero_lines import LinesFold
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array


class PlainSummaryFold(SummaryFold):
    def measure_fast(self, chunk: Chunk, /, *values: Array) -> None:
        return None


class PlainDifferenceFold(DifferenceFold):
    def measure_fast(self, chunk: Chunk, /, *values: Array) -> None:
        return None


class PlainLinesFold(LinesFold):
    def __init__(self, array: LazyArray) -> None:
        super().__init__(array)
        self._summary = PlainSummaryFold(array)


def chunks_of(*arrays: LazyArray) -> Iterator[tuple[Chunk, list[Array]]]:
    chunks = Chunks(arrays)
    for chunk in map(chunks.__getitem__, range(chunks.count)):
        yield chunk, [array.values(chunk.region) for array in arrays]


def fold_here(fold: Fold[P]) -> P:
    parts = (fold.measure(chunk, *values) for chunk, values in chunks_of(*fold.arrays))
    return reduce(fold.merge, parts, fold.empty())


def summarize_plainly(array: LazyArray) -> Summary:
    return fold_here(PlainSummaryFold(array))
