import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tensorloupe import Error, Tensor, TensorInspection
from tests.arrays import Watched, on_disk, tensor_of
from tests.oracle import NUMBERS, exact_stats, near, python_values, vectors, weights


def round_trip(inspection):
    return TensorInspection.from_dict(json.loads(json.dumps(inspection.to_dict(), allow_nan=False)))


@settings(max_examples=200)
@given(
    shape=hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=24),
    order=st.sampled_from("CF"),
    limit=st.integers(0, 300),
)
def test_it_reads_no_more_than_the_limit_and_describes_what_it_read(shape, order, limit):
    values = np.array(weights(shape, "float64"), order=order)
    watched = Watched(values)
    seen = tensor_of(watched).inspect(limit)
    read = values[watched.times_read() > 0]
    assert watched.values_read == min(limit, values.size)
    assert seen.sampled_values == read.size
    assert seen.extrema_complete == (read.size == values.size)
    assert seen.preview == tuple(values.flat[: min(16, limit)])
    assert (seen.minimum, seen.maximum) == (min(read, default=None), max(read, default=None))
    assert seen.statistics.mean == (near(read.mean(), scale=1) if read.size else None)


def test_a_tensor_of_any_size_takes_the_same_few_reads():
    watched = Watched(np.broadcast_to(np.float32(2), (10**6, 10**6)))
    seen = tensor_of(watched).inspect()
    assert (seen.logical_elements, seen.logical_bytes) == (10**12, 4 * 10**12)
    assert watched.values_read == seen.sampled_values == 65_536
    assert len(watched.regions) < 200


def test_no_more_bytes_of_a_file_are_read_than_the_limit_takes(tmp_path, monkeypatch):
    array = on_disk(tmp_path / "values", weights((700, 900)))
    storage, lengths = array.store.storage, []
    fill = storage.fill
    monkeypatch.setattr(storage, "fill", lambda *a: (lengths.append(len(a[2])), fill(*a)))
    monkeypatch.setattr(storage, "is_file", False)  # Else kernels would read uncounted.
    tensor_of(array).inspect(1000)
    assert sum(lengths) == 4000
    assert len(lengths) <= 64


@pytest.mark.parametrize("shape", [(63, 4096), (64, 4096), (126, 1000), (1024, 1024), (4032, 64)])
@pytest.mark.parametrize("limit", [79, 256, 4096])
def test_the_sample_is_repeatable_spread_out_and_not_in_step_with_the_rows(shape, limit):
    first, second = (Watched(np.zeros(shape, np.int8)) for _ in range(2))
    assert tensor_of(first).inspect(limit) == tensor_of(second).inspect(limit)
    assert first.regions == second.regions
    rows, columns = np.nonzero(first.times_read())
    assert set(rows * 8 // shape[0]) == set(range(8))
    assert set(columns * 4 // shape[1]) == set(range(4))
    assert set(columns[16:] % 4) == set(range(4))


@pytest.mark.parametrize("name", NUMBERS)
@settings(max_examples=10)
@given(data=st.data(), count=st.integers(0, 20))
def test_preview_and_extrema_are_exact_and_survive_strict_json(name, data, count):
    values = data.draw(vectors(name, count))
    seen = Tensor(values).inspect()
    assert round_trip(seen) == seen
    assert hash(round_trip(seen)) == hash(seen)
    for shown, value in zip(round_trip(seen).preview, python_values(values)[:16], strict=True):
        assert shown == value or (shown != shown and value != value)
    if "complex" not in name:
        expected = exact_stats(values)
        assert (seen.minimum, seen.maximum) == (expected["min"], expected["max"])


@pytest.mark.parametrize(
    ("values", "status"),
    [
        ([1.0, np.nan], "ok"),
        ([2**53, 0], "ok"),
        ([-(2**53) - 1, 0], "inexact_integers"),
        ([1.7e308, -1.7e308], "overflow"),
        ([np.nan, np.inf], "no_finite_values"),
        ([], "no_finite_values"),
        (["hex", "é"], "not_numeric"),
        ([b"\xff\x01"], "not_numeric"),
    ],
)
def test_the_statistics_say_when_they_cannot_be_had(values, status):
    seen = Tensor(values).inspect()
    assert seen.statistics.status == status
    assert (seen.statistics.l2_norm is None) == (status != "ok")
    assert round_trip(seen) == seen


def test_a_view_retains_its_whole_storage(tmp_path):
    values = weights((10, 20))
    for tensor in Tensor(values), tensor_of(on_disk(tmp_path / "values", values)):
        seen = tensor[2:4, ::-5].inspect()
        assert (seen.dtype, seen.shape, seen.strides) == ("float32", (2, 4), (20, -5))
        assert (seen.logical_bytes, seen.retained_bytes) == (32, 800)
    assert Tensor(values[2:4]).inspect().retained_bytes == 800


def test_different_inspections_are_unequal():
    assert Tensor([1.0, 2.0]).inspect() != Tensor([2.0, 1.0]).inspect()


@pytest.mark.parametrize("limit", [-1, 2.5, None])
def test_a_bad_limit_is_an_error(limit):
    with pytest.raises(Error, match=f"{limit}"):
        Tensor(np.zeros(9)).inspect(limit)


@pytest.mark.parametrize("change", [{"preview": [None]}, {"statistics": {}}, {"shape": 3}])
def test_a_damaged_dictionary_is_an_error(change):
    with pytest.raises(Error, match="not a tensor inspection"):
        TensorInspection.from_dict(Tensor([1.0]).inspect().to_dict() | change)
