"""Kernels take larger chunks than numpy does; these cases cross the edges of both."""

import numpy as np
import pytest

from tensorloupe.engine.chunks import BUFFER_BYTES, CHUNK_VALUES
from tensorloupe.engine.runner import run_fold
from tensorloupe.measure.difference.fold import DifferenceFold
from tensorloupe.measure.statistics.summary import summarize
from tests.arrays import on_disk
from tests.oracle import assert_stats, numpy_stats, weights


@pytest.mark.parametrize("name", ["bfloat16", "float32"])
@pytest.mark.parametrize("past_edge", [-1, 0, CHUNK_VALUES + 7])
def test_a_nan_is_located_on_either_side_of_a_kernels_chunk(tmp_path, name, past_edge):
    edge = BUFFER_BYTES // np.dtype(name).itemsize
    clean = weights(edge + 2 * CHUNK_VALUES + 3, name)
    spoiled, at = clean.copy(), edge + past_edge
    spoiled[at], spoiled[at - 1] = np.nan, 99
    a, b = on_disk(tmp_path / "a", clean), on_disk(tmp_path / "b", spoiled)

    summary = summarize(b)
    assert (summary.nan_at, summary.max_at) == (at, at - 1)
    assert_stats(summary.stats, numpy_stats(spoiled))
    difference = run_fold(DifferenceFold(a, b))
    assert (difference.changed, difference.new_nan) == ((2, at - 1), (1, at))
    assert difference.max_abs == 99 - float(clean[at - 1])


@pytest.mark.parametrize("name", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(256, 256), (301, 257), (5, 20_001)])
def test_a_matrix_stored_transposed_equals_itself_in_every_value(tmp_path, name, shape):
    values = weights(shape[0] * shape[1], name).reshape(shape)
    other = values.copy()
    other[-1, -2] = 7
    a, b = on_disk(tmp_path / "a", values), on_disk(tmp_path / "b", other, order=(1, 0))
    assert run_fold(DifferenceFold(a, b)).changed == (1, values.size - 2)
