import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorloupe import Error, Tensor
from tensorloupe.engine.chunks import CHUNK_VALUES, Chunks
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Cancelled, Job
from tensorloupe.engine.runner import run_fold, run_folds
from tensorloupe.measure.difference.fold import DifferenceFold
from tensorloupe.measure.statistics.summary import summarize
from tensorloupe.system.errors import SourceChanged
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.arrays.memory import InMemory
from tests.arrays import Watched, on_disk
from tests.oracle import weights

# Only so that a broken engine fails the test instead of hanging it.
PATIENCE = 60
LARGE = 1200 * CHUNK_VALUES


class Count(Fold):
    def __init__(self, *arrays):
        self.arrays = arrays

    def empty(self):
        return 0

    def measure(self, chunk, *values):
        return values[0].size

    def merge(self, first, second):
        return first + second


def zeros(size, on_read=lambda: None):
    return Watched(np.broadcast_to(np.int8(0), size), on_read)


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("TENSORLOUPE_THREADS", "2")


@pytest.mark.parametrize(
    "shape", [(), (0, 5), (CHUNK_VALUES + 1,), (3, 200_001), (200_001, 3), (67, 1, 131, 259)]
)
@pytest.mark.parametrize("orders", ["C", "F", "CF"])
def test_every_value_is_read_once_in_bounded_chunks(shape, orders):
    arrays = [Watched(np.zeros(shape, np.int8, order)) for order in orders]
    job = Job()
    assert run_fold(Count(*arrays), job) == job.done == job.total == arrays[0].size
    assert all((array.times_read() == 1).all() for array in arrays)
    assert Chunks(arrays).values_each <= 8 * CHUNK_VALUES


def test_chunks_hold_whole_grains():
    class Compressed(Watched):
        grain = (100, 30)

    array = Compressed(np.zeros((1000, 1000), np.int8))
    run_fold(Count(array))
    assert len(array.regions) > 1
    assert all(rows.start % 100 == columns.start % 30 == 0 for rows, columns in array.regions)


def test_results_come_in_order_and_an_error_stops_only_its_own_fold():
    sizes = [5, 0, 120 * CHUNK_VALUES + 3, *range(300), 50 * CHUNK_VALUES]
    broken = Unreadable(np.dtype(np.int8), (120 * CHUNK_VALUES,), "Its shard is missing.")
    job = Job()
    error, *results = run_folds(map(Count, [broken, *map(zeros, sizes)]), job)
    assert (str(error), results) == ("Its shard is missing.", sizes)
    assert job.done == broken.size + sum(sizes)
    with pytest.raises(Error, match="Its shard is missing"):
        run_fold(Count(broken))


def test_every_bit_of_a_result_is_the_same_on_any_number_of_threads(monkeypatch, tmp_path):
    values = weights(7_000_003) + 3
    values[5_000_000] = np.nan
    a, b = on_disk(tmp_path / "a", values), InMemory(values.astype("bfloat16"))
    results = set()
    for threads in "125":
        monkeypatch.setenv("TENSORLOUPE_THREADS", threads)
        results.add(repr((summarize(a), summarize(b), run_fold(DifferenceFold(a, b)))))
    assert len(results) == 1


@pytest.mark.parametrize("setting", ["0", "-1", "many"])
def test_a_bad_number_of_threads_is_an_error(monkeypatch, setting):
    monkeypatch.setenv("TENSORLOUPE_THREADS", setting)
    with pytest.raises(Error, match="TENSORLOUPE_THREADS"):
        run_fold(Count(zeros(LARGE)))


def test_progress_only_rises_and_ends_at_one():
    job, seen = Job(), []
    assert job.fraction is None
    lock = threading.Lock()

    def look():
        with lock:
            seen.append(job.fraction)

    run_fold(Count(zeros(LARGE, look)), job)
    assert seen == sorted(seen)
    assert (seen[0], job.fraction) == (0, 1)
    assert 0.5 < seen[-1] < 1


@pytest.mark.parametrize("size", [3 * CHUNK_VALUES, LARGE])
def test_cancelling_stops_each_thread_within_a_chunk(size):
    job = Job()
    array = zeros(size, job.cancel)
    with pytest.raises(Cancelled):
        run_fold(Count(array), job)
    assert len(array.regions) <= 2


@pytest.mark.parametrize("ending", ["resume", "cancel"])
def test_a_paused_job_leaves_the_threads_to_others_until_it_ends(ending):
    parked = threading.Event()

    class Observed(Job):
        def wait_turn(self):
            if self.done and not parked.is_set():
                self.pause()
                parked.set()
            super().wait_turn()

    job, array = Observed(), zeros(LARGE)
    with ThreadPoolExecutor(1) as caller:
        paused = caller.submit(run_fold, Count(array), job)
        try:
            assert parked.wait(PATIENCE)
            assert run_fold(Count(zeros(LARGE))) == LARGE
            assert not paused.done()
            assert array.values_read < LARGE / 2
        finally:
            getattr(job, ending)()
        if ending == "resume":
            assert paused.result(PATIENCE) == LARGE
        else:
            assert isinstance(paused.exception(PATIENCE), Cancelled)


def test_a_cancelled_job_cannot_be_paused():
    job = Job()
    job.cancel()
    job.pause()
    with pytest.raises(Cancelled):
        job.wait_turn()


def test_a_file_cut_in_mid_job_ends_the_whole_job(tmp_path):
    path = tmp_path / "last.ckpt"
    array = on_disk(path, np.zeros(1000, np.int8))
    cutter = zeros(1, lambda: path.write_bytes(b"cut"))
    with pytest.raises(SourceChanged, match=r"last\.ckpt"):
        list(run_folds(map(Count, [cutter, array, zeros(LARGE)]), Job()))


def test_callers_on_several_threads_do_not_share_buffers(tmp_path):
    arrays = [on_disk(tmp_path / f"{n}", np.full(500_000, n, np.float32)) for n in range(4)]
    with ThreadPoolExecutor(4) as callers:
        found = list(callers.map(summarize, arrays * 5))
    assert [summary.stats for summary in found] == [Tensor(a.values()).stats() for a in arrays] * 5
