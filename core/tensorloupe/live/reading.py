"""Reading a program's tensor: its statistics, and the values that are kept of it.

It all happens in plain numpy, since a training environment may lack numba, and on the calling
thread, whose stream orders the reads from an accelerator after the writes.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from tensorloupe.engine.chunks import Chunk, Chunks
from tensorloupe.engine.folds import P
from tensorloupe.live.store import Kept
from tensorloupe.measure.fused import FusedFold
from tensorloupe.measure.sampling import spread_runs
from tensorloupe.measure.summary import Summary, SummaryFold
from tensorloupe.tensor.dtypes import Array, is_numeric
from tensorloupe.tensor.lazy import LazyArray
from tensorloupe.tensor.memory import InMemory
from tensorloupe.tensor.views import reshape


def chunks_of(*arrays: LazyArray) -> Iterator[tuple[Chunk, list[Array]]]:
    chunks = Chunks(arrays)
    for chunk in map(chunks.__getitem__, range(chunks.count)):
        yield chunk, [array.values(chunk.region).reshape(-1) for array in arrays]


def fold_here(fold: FusedFold[P]) -> P:
    parts = (fold.measure_carefully(chunk, *values) for chunk, values in chunks_of(*fold.arrays))
    return reduce(fold.merge, parts, fold.empty())


def summary_of(array: LazyArray) -> Summary:
    return fold_here(SummaryFold(array))


def keep(array: LazyArray, sample_limit: int, budget: int) -> tuple[LazyArray, Kept]:
    """The array to measure, which is the copy if one fits, and values that share nothing with it.

    The sample's positions depend on the size alone, so that any two layouts line up.
    """
    if not is_numeric(array.dtype):
        return array, Kept(np.empty(0, array.dtype))
    if array.size <= sample_limit:
        values = array.values().flatten()
        return InMemory(values.reshape(array.shape)), Kept(values)
    runs = spread_runs(0, array.size, sample_limit)
    if array.size * array.dtype.itemsize > budget:
        flat = reshape(array, (array.size,))
        return array, Kept(np.concatenate([flat.values((run,)) for run in runs]))
    values = array.values().flatten()
    sample = np.concatenate([values[run.start : run.stop] for run in runs])
    return InMemory(values.reshape(array.shape)), Kept(sample, values)
