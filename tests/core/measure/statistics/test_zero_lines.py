import ml_dtypes
import numpy as np
import pytest

from tensorloupe.engine.runner import run_fold
from tensorloupe.measure.statistics.summary import summarize
from tensorloupe.measure.statistics.zero_lines import LinesFold, zero_lines
from tensorloupe.tensor.arrays.memory import InMemory
from tests.oracle import weights


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("chunk_values", [7, 100, 1 << 20])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(23, 31), (12, 3, 9), (1, 10, 17, 1)])
def test_zero_lines_are_numpys_however_the_chunks_cut_them(shape, dtype, chunk_values, order):
    values = weights(shape, dtype).copy(order)
    values[weights(shape, seed=1) > 0.5] = 0
    long = [axis for axis, length in enumerate(shape) if length > 1]
    for axis in (long[0], long[-1]):
        np.moveaxis(values, axis, 0)[[0, 3, 4, -1]] = -0.0
    values[(-1,) * len(shape)] = np.nan  # One value, at its very end, keeps a line alive.

    expected = []
    for axis in (long[0], long[-1]):
        others = tuple(other for other in range(len(shape)) if other != axis)
        dead = np.flatnonzero((values == 0).all(others))
        expected.append((axis, dead.size, tuple(dead[:8])))
    fold = LinesFold(InMemory(values))
    fold.chunk_values = chunk_values
    result = run_fold(fold)
    assert list(zero_lines(shape, result)) == expected
    assert result[0].stats.zero_count == summarize(InMemory(values)).stats.zero_count
