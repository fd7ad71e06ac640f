"""A kernel that reads the file by itself gives what Python's reads give, and what numpy gives."""

import os

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe.api.sources import opened
from tensorloupe.checks.scan import measure_tensors
from tensorloupe.engine.chunks import Chunks
from tensorloupe.engine.job import Cancelled, Job
from tensorloupe.engine.runner import run_fold
from tensorloupe.measure import batches
from tensorloupe.measure.batch_fold import BatchFold, Side
from tensorloupe.measure.statistics.summary import SummaryFold
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import SourceChanged

TABLE = "model.embed_tokens.weight"
WIDTH = 1000  # No chunk ends with a row.
posix_only = pytest.mark.skipif(not FileStorage.is_file, reason="No kernel reads by itself here.")


def layer(number):
    return f"model.layers.{number}.mlp.up_proj.weight"


@pytest.fixture(scope="module", params=[np.float32, np.float16, ml_dtypes.bfloat16])
def models(request, tmp_path_factory):
    """Tensors of three chunks each, with what is notable in a later one."""
    random, rows = np.random.default_rng(2), 4700 // np.dtype(request.param).itemsize
    names = [TABLE, *map(layer, range(4))]
    a = {name: random.standard_normal((rows, WIDTH), np.float32) for name in names}
    split = 2**21 // np.dtype(request.param).itemsize // WIDTH
    a[TABLE][[3, split]] = 0
    a[TABLE][rows - 1] = a[TABLE][7]
    a[TABLE][rows - 2] *= 1e-6
    a[layer(0)][-1, -1] = 99
    a[layer(1)][split] = 0
    a[layer(2)][-5, 5] = np.nan
    b = {name: values.copy() for name, values in a.items()}
    b[TABLE][[split + 9, rows - 3]] += [[1], [2]]
    b[layer(0)][split + 1 :] *= 1.5
    b[layer(3)][-2, 2] = np.inf
    a, b = ({name: v.astype(request.param) for name, v in each.items()} for each in (a, b))
    folder = tmp_path_factory.mktemp("sweeps")
    save_file(a, folder / "a.safetensors")
    save_file(b, folder / "b.safetensors")
    return a, b, folder / "a.safetensors", folder / "b.safetensors"


def documents(left, right):
    return (
        tensorloupe.scan(left).to_dict(),
        tensorloupe.compare(left, right).to_dict(),
        tensorloupe.compare(left, right, tolerance="close").to_dict(),
    )


def test_every_way_of_reading_gives_the_same_bits(models, monkeypatch):
    direct = documents(*models[2:])
    monkeypatch.setattr(FileStorage, "is_file", False)
    assert documents(*models[2:]) == direct
    monkeypatch.undo()
    monkeypatch.setattr(batches, "_BATCH_BYTES", 0)
    assert documents(*models[2:]) == direct


def test_the_figures_and_places_are_numpys(models):
    a, b, *paths = models
    scan, comparison, _ = documents(*paths)
    for row in scan["tensors"]:
        values = a[row["name"]].astype(np.float64)
        assert (row["min"], row["max"]) == (np.nanmin(values), np.nanmax(values))
        assert row["zero_count"] == (values == 0).sum()
        assert row["std"] == pytest.approx(np.nanstd(values), rel=1e-12)
    (row,) = (row for row in comparison["pairs"] if row["a"] == layer(0))
    gaps = np.abs(b[layer(0)].astype(np.float64) - a[layer(0)].astype(np.float64))
    assert row["first_changed_index"] == np.argwhere(gaps)[0].tolist()
    assert row["max_abs_index"] == [*np.unravel_index(gaps.argmax(), gaps.shape)]
    moves = np.linalg.norm(b[TABLE].astype(np.float64) - a[TABLE].astype(np.float64), axis=1)
    found = {each["row"]: each["l2_distance"] for each in comparison["moved_rows"]["rows"]}
    assert found == pytest.approx({at: moves[at] for at in np.flatnonzero(moves)}, rel=1e-12)


def test_odd_rows_are_found_in_any_chunk(models):
    a, _, path, _ = models
    rows, zero = len(a[TABLE]), np.flatnonzero(~a[TABLE].astype(bool).any(axis=1))
    with opened(path) as snapshot:
        table, _, dead = measure_tensors(snapshot, [TABLE, layer(0), layer(1)], Job())
    assert table.odd_rows == (tuple(zero), (rows - 2,), (), ((7, rows - 1),))
    assert dead.zero_lines == ((0, 1, (zero[1],)),)


def test_a_batch_may_be_measured_like_any_fold(models):
    with opened(models[2]) as snapshot:
        stores = [snapshot.entries[layer(n)].array.store for n in (3, 0)]
        side = Side(stores[0].storage, stores[0].encoding, 0)
        fold = BatchFold([side], [s.offset for s in stores], [s.count for s in stores])
        chunk = Chunks(fold.arrays, fold.chunk_values)[0]
        np.testing.assert_array_equal(fold.measure(chunk, fold.arrays[0].values()), run_fold(fold))


@pytest.fixture
def ones(tmp_path):
    save_file({"w": np.ones(2**21, np.float32)}, path := tmp_path / "m.safetensors")
    with opened(path) as snapshot:
        fold = SummaryFold(snapshot.entries["w"].array)
        chunks = Chunks(fold.arrays, fold.chunk_values)
        yield path, fold.sweep_of([chunks[n] for n in range(chunks.count)])


@posix_only
@pytest.mark.parametrize("size", [None, 3 * 2**20])
def test_a_file_that_is_written_or_cut_meanwhile_gives_no_figure(ones, size):
    path, sweep = ones
    os.truncate(path, size or path.stat().st_size)
    os.utime(path, ns=(1, 1))
    with pytest.raises(SourceChanged):
        list(sweep.stops(Job()))


@posix_only
def test_a_kernel_reads_no_more_once_the_job_is_cancelled(ones):
    class LateJob(Job):
        def check(self):
            super().check()
            self.cancel()

    _, sweep = ones
    with pytest.raises(Cancelled):
        list(sweep.stops(LateJob()))
    assert not sweep.table.any()
