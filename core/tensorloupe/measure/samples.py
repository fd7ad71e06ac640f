"""A sample of a tensor: a few contiguous runs, the same every time, spread over all of it."""

import random
from typing import NamedTuple

import numpy as np

from tensorloupe.tensor.arrays.ahead import expecting
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape, storage_order, transpose
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.regions import ravel, unravel

SAMPLE_LIMIT = 65_536
PREVIEW_VALUES = 16

# Single values cost a read each: 65,536 of them take longer than reading a whole model.
_RUNS = 63

# Each run sits at its own place in its share of the tensor, so no row length is in step with them.
_JITTER = tuple(random.Random(number).random() for number in range(_RUNS))


class Sample(NamedTuple):
    preview: Array
    """The first values in row-major order."""
    values: Array
    """All that was read, the preview included, with no position twice."""


def spread_runs(start: int, stop: int, budget: int) -> list[range]:
    """Ascending, disjoint runs between `start` and `stop` that hold `budget` positions, or all."""
    size = stop - start
    if size <= budget:
        return [range(start, stop)]
    count = min(_RUNS, budget)
    slack = size - budget
    runs = []
    for number in range(count):
        before, after = budget * number // count, budget * (number + 1) // count
        first = start + before + int(slack * (number + _JITTER[number]) / count)
        runs.append(range(first, first + after - before))
    return runs


def sample(array: LazyArray, limit: int = SAMPLE_LIMIT) -> Sample:
    """Reads at most `limit` values."""
    size = array.size
    if size <= limit:
        values = array.values().reshape(-1)
        return Sample(values[:PREVIEW_VALUES], values)
    preview = array.run(0, min(PREVIEW_VALUES, limit))
    order = storage_order(array)
    stored = array if order == sorted(order) else transpose(array, order)
    runs = spread_runs(preview.size, size, limit - preview.size)
    flat = reshape(stored, (size,))
    with expecting((flat, (run,)) for run in runs):
        parts = [flat.values((run,)) for run in runs]
    fresh = list(range(preview.size))
    if stored is not array:  # The runs follow storage, and may pass over the preview's values.
        indices = (unravel(position, array.shape) for position in fresh)
        places = [ravel(tuple(index[axis] for axis in order), stored.shape) for index in indices]
        fresh = [i for i, place in enumerate(places) if not any(place in run for run in runs)]
    return Sample(preview, np.concatenate([preview[fresh], *parts]))
