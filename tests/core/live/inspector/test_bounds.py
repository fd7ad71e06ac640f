import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorloupe import Error, Inspector, InspectorConfig, TensorStats
from tensorloupe.live.inspector import store
from tensorloupe.live.rows.series import ROW
from tensorloupe.tensor.findings import Finding
from tests.oracle import weights


def dropped(inspector):
    return {what: n for what, n in inspector.report().to_dict()["dropped"].items() if n}


def test_by_default_a_thousand_tensors_and_points_are_kept():
    inspector = Inspector()
    ids = [inspector.inspect_tensor([step], "x") for step in range(1003)]
    assert [info.id for info in inspector.all_tensors()] == ids[3:]
    assert [point.stats.mean for point in inspector.time_series(ids[-1])] == list(range(3, 1003))
    assert dropped(inspector) == {"tensors": 3, "series_points": 3}
    assert "Dropped at a bound: 3 tensors, 3 series points." in str(inspector.report())
    assert inspector.tensor_info(ids[2]) is None
    with pytest.raises(Error, match="newest 1,000"):
        inspector.detect_anomalies(ids[2])


def test_a_series_outlives_its_tensors_and_never_goes_before_them():
    inspector = Inspector(InspectorConfig(max_tracked_tensors=2))
    for name in "abba":
        a = inspector.inspect_tensor([1], name)
    assert len(inspector.time_series(a)) == 2
    inspector.update_time_series(inspector.tensor_id_for_name("b"), TensorStats())
    inspector.inspect_tensor([1], "c")
    assert len(inspector.time_series(a)) == 2
    assert inspector.tensor_id_for_name("b") is None
    assert dropped(inspector) == {"tensors": 3, "series": 1, "series_points": 3}


def test_the_oldest_copies_make_room_but_not_for_one_that_cannot_fit():
    inspector = Inspector(InspectorConfig(max_kept_bytes=80_000, max_tracked_tensors=4))
    ids = [inspector.inspect_tensor(weights(n), "x") for n in (10_000, 10_000, 10_000, 20_001)]
    assert [inspector.compare_tensors(id, id).sampled for id in ids] == [True, False, False, True]
    assert "from a sample of 4,096 values" in str(inspector.report())
    assert inspector.report().to_dict()["memory"]["kept_bytes"] == 80_000
    for _ in range(2):
        inspector.inspect_tensor([1], "x")
    assert inspector.report().to_dict()["memory"]["kept_bytes"] == 40_000
    assert dropped(inspector) == {"copies": 1, "tensors": 2}


@pytest.mark.parametrize(
    ("rate", "steps"),
    [(1, range(40)), (0.1, range(0, 40, 10)), (1 / 3, range(0, 40, 3)), (0, [])],
)
def test_the_sampling_rate_spaces_each_names_steps_evenly(rate, steps):
    inspector = Inspector(InspectorConfig(sampling_rate=rate))
    for _ in range(40):
        for name in "ab":
            inspector.inspect_gradients(inspector.inspect_tensor([1.0], name), [1.0])
    seen = [(info.step, info.name) for info in inspector.all_tensors()]
    assert seen == [(step, name) for step in steps for name in "ab"]


def reachable_bytes(root):
    seen, waiting, total = set(), [root], 0
    while waiting:
        each = waiting.pop()
        if id(each) not in seen and not isinstance(each, type):
            seen.add(id(each))
            total += sys.getsizeof(each)
            waiting += gc.get_referents(each)
    return total


def test_memory_is_level_once_every_bound_is_reached(monkeypatch):
    for name in "MOST_ALERTS", "MOST_COMPARISONS", "MOST_DEPENDENCIES":
        monkeypatch.setattr(store, name, 30)
    options = {"max_tracked_tensors": 10, "max_series_length": 10, "max_kept_bytes": 100}
    inspector, sizes = Inspector(InspectorConfig(**options, sample_limit=2)), []
    for step in range(300):
        a = inspector.inspect_tensor([np.nan, 1.0, 2.0], f"new at {step}")
        b = inspector.inspect_tensor([3.0, 1.0, 2.0], "same")
        inspector.track_dependency(a, b, "add", 1), inspector.compare_tensors(a, b)
        if step in (99, 299):
            sizes.append(reachable_bytes(inspector))
    assert sizes[1] < 1.1 * sizes[0]
    for _ in range(150):
        inspector.record_lifecycle_event(b, "modified")
    assert len(inspector.lifecycle(b).events) == 100
    assert inspector.alerts()[0].tensors == ("new at 270",)
    logs = dict.fromkeys(("alerts", "comparisons", "dependencies"), 270)
    assert dropped(inspector).items() >= {**logs, "events": 51, "tensors": 590}.items()


def test_rows_come_in_bulk_and_stay_level_over_ten_thousand_steps():
    kept, names, rows = store.Store(InspectorConfig()), ["a", "b", "c"], np.zeros(3, ROW)
    for step in range(10_000):
        rows["step"], rows["mean"] = step, (1, 2, 3)
        kept.append(names, rows)
    batch = kept.since()
    series = batch.rows[batch.rows["series"] == batch.names.index("b")]
    assert series["step"][-400:].tolist() == list(range(9600, 10_000))
    assert series["step"][0] == 0
    assert np.diff(series["step"]).max() <= 64
    assert (series["sequence"] == 3 * series["step"] + 2).all()
    assert set(series["mean"]) == {2}
    assert reachable_bytes(kept) < 1.2 * 3 * 1000 * ROW.itemsize


def test_a_cursor_gives_each_alert_once_across_the_bound_and_a_clearing(monkeypatch):
    def after(cursor, *steps):
        for step in steps:
            kept.raise_alerts("x", "test", {step: Finding("nan", "critical", ("x",), "", step)})
        batch = kept.since((0, cursor))
        return [alert.step for alert in batch.alerts], batch.cursor[1]

    monkeypatch.setattr(store, "MOST_ALERTS", 3)
    kept = store.Store(InspectorConfig())
    assert [after(0, 0, 1), after(2), after(2, 2, 3)] == [([0, 1], 2), ([], 2), ([2, 3], 4)]
    assert after(4, 4, 5, 6, 7) == ([6, 7], 8)
    assert after(0) == ([0, 6, 7], 8)
    kept.clear()
    assert after(8, 8) == ([8], 9)


@pytest.fixture
def eager_threads():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


def test_threads_lose_nothing(eager_threads):
    inspector = Inspector(
        InspectorConfig(max_tracked_tensors=20, sample_limit=2, max_kept_bytes=99)
    )
    together, accessed = threading.Barrier(4), Inspector()
    shared = accessed.inspect_tensor([1], "shared")

    def work(number):
        together.wait(60)
        for _ in range(60):
            id = inspector.inspect_tensor([number, 1.0, 2.0], "x")
            accessed.tensor_info(shared), accessed.update_time_series(shared, TensorStats())
            inspector.all_tensors(), inspector.frequent_tensors(0), inspector.report()
            try:
                assert inspector.compare_tensors(id, id).max_abs == 0
            except Error as error:  # Only if the others have pushed it out.
                assert str(error).startswith(f"No tensor has the id {id}.")
                assert id not in {info.id for info in inspector.all_tensors()}

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    series = inspector.time_series(inspector.tensor_id_for_name("x"))
    assert sorted(point.step for point in series) == list(range(240))
    assert sorted(point.stats.l1_norm for point in series) == sorted([3, 4, 5, 6] * 60)
    assert dropped(inspector)["tensors"] == 220
    assert inspector.report().to_dict()["memory"]["kept_bytes"] == 96
    assert accessed.lifecycle(shared).access_count == 240
    assert [point.step for point in accessed.time_series(shared)] == list(range(241))


def test_a_slow_read_holds_up_no_other_thread():
    reading, finish, inspector = threading.Event(), threading.Event(), Inspector()

    class Slow:
        def __array__(self, dtype=None, copy=None):
            reading.set()
            assert finish.wait(60)
            return np.ones(2)

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(inspector.inspect_tensor, Slow(), "slow")
        assert reading.wait(60)
        quick = inspector.inspect_tensor([1], "quick")
        finish.set()
        assert [quick, slow.result(60)] == [info.id for info in inspector.all_tensors()]
