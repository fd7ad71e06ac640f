"""What was measured once is not read again, and comes back the same to the last bit."""

import json
from itertools import islice

import h5py
import ml_dtypes
import numpy as np
import pytest
import torch

import tensorloupe
from tensorloupe.api.sources import open_source, opened
from tensorloupe.checks.scan import measure_tensors, scan_snapshot
from tensorloupe.comparison.by_name.first_pairing import first_pairing
from tensorloupe.comparison.pairs.pair import measure_pairs
from tensorloupe.engine import tasks
from tensorloupe.engine.cache import database
from tensorloupe.engine.job import Cancelled, Job
from tensorloupe.history.run import Run
from tensorloupe.report.json.history import history_document
from tests.caching import aged, compared, normal, saved, scanned
from tests.conversions import FAULTS, converted

DEAD = normal(64, 32, seed=1) * (np.arange(64) % 9 > 0)[:, None]
ODD = {
    "layers.0.weight": normal(64, 32),
    "layers.1.weight": normal(64, 32),
    "layers.2.weight": DEAD.astype(ml_dtypes.bfloat16),
    "signed": np.int64([-(2**63), 2**63 - 1, 2**53 + 1]),
    "unsigned": np.uint64([2**64 - 1, 2**64 - 2]),
    "negative zero": np.float32([-0.0, -0.0]),
    "nothing finite": np.float32([np.nan, -np.inf]),
    "vast": np.float64([1.7e308, 1.7e308, -1.7e308, 5e-324]),
    "flags": np.array([True, False]),
    "empty": np.zeros((0, 3), np.float32),
}
LAYERS = {f"model.layers.{n}.weight": normal(64, 32, seed=n) for n in range(6)}
LAYER_BYTES = 64 * 32 * 4


@pytest.fixture
def no_folds(monkeypatch):
    def forbid():
        def refuse(arrays, *_):
            pytest.fail(f"an array of shape {arrays[0].shape} was measured")

        monkeypatch.setattr(tasks, "Chunks", refuse)

    return forbid


def test_a_file_seen_before_gives_every_figure_with_no_weights_read(cache, tmp_path):
    path = saved(tmp_path / "odd.safetensors", ODD)

    def everything(source):
        with opened(source) as snapshot:
            job = Job()
            result = scan_snapshot(snapshot, job)
        assert job.done == job.total
        return repr([t._replace(entry=None) for t in result.tensors]), result.findings

    expected = cache.without(everything, path)
    assert {"duplicate", "dead_rows", "nan"} <= {f.kind.removesuffix("d") for f in expected[1]}
    first, read = cache.beyond_headers(everything, path)
    assert first == expected and read >= sum(values.nbytes for values in ODD.values())
    assert cache.beyond_headers(everything, path) == (expected, 0)


def test_another_spelling_of_the_path_is_the_same_file(cache, tmp_path, monkeypatch):
    scanned(saved(tmp_path / "m" / "model.safetensors", LAYERS))
    monkeypatch.chdir(tmp_path)
    assert cache.beyond_headers(scanned, "m")[1] == 0


def test_thresholds_apply_to_cached_figures(cache, tmp_path):
    path, limits = saved(tmp_path / "m.safetensors", LAYERS), {"extreme": 1.0}
    usual, expected = scanned(path), cache.without(scanned, path, thresholds=limits)
    assert expected != usual
    assert cache.beyond_headers(scanned, path, thresholds=limits) == (expected, 0)


def test_a_cancelled_scan_is_not_repeated(cache, tmp_path):
    path = saved(tmp_path / "m.safetensors", LAYERS)
    with opened(path) as snapshot:
        results = measure_tensors(snapshot, list(LAYERS), Job())
        assert len(list(islice(results, 4))) == 4
        with pytest.raises(Cancelled):
            results.throw(Cancelled)
    del results
    assert cache.beyond_headers(scanned, path) == (cache.without(scanned, path), 2 * LAYER_BYTES)


def test_a_filter_a_prefix_and_the_whole_share_their_results(cache, tmp_path):
    other = {"ema.layers.0.weight": normal(64, 32, seed=9)}
    path = saved(tmp_path / "m.safetensors", LAYERS | other)
    with opened(path) as snapshot:
        scan_snapshot(snapshot.matching(["*.[12].weight"]), Job())
    for source, layers in ((f"{path}::model", 4), (f"{path}::ema", 1), (path, 0)):
        expected = cache.without(scanned, source), layers * LAYER_BYTES
        assert cache.beyond_headers(scanned, source) == expected


def test_a_prefix_that_changes_what_a_tensor_is_taken_for_gets_its_own_answer(cache, tmp_path):
    path = saved(tmp_path / "m.safetensors", {"optimizer.fc.weight": DEAD})
    whole, part = scanned(path), scanned(f"{path}::optimizer")
    assert "dead_rows" in part and "dead_rows" not in whole


def test_a_name_that_is_no_valid_text_is_cached(cache, tmp_path):
    torch.save({"w\ud800": torch.ones(5000), "count": 10**30}, path := tmp_path / "m.pt")
    first = scanned(aged(path))
    assert cache.beyond_headers(scanned, path) == (first, 0)


def test_metadata_of_any_type_is_no_obstacle(cache, tmp_path):
    with h5py.File(path := tmp_path / "m.h5", "w") as file:
        file["w"] = normal(50, 50)
        file.attrs["long"] = np.longdouble(1) / 3
        file.attrs["record"] = np.zeros(2, [("a", "i4", (2, 2)), ("b", "c8")])
        file.attrs["reference"] = file["w"].ref
        ragged = np.array([np.int8([1]), np.int8([1, 2])], object)
        file.attrs.create("ragged", ragged, dtype=h5py.vlen_dtype("i1"))
    first = scanned(aged(path))
    assert cache.beyond_headers(scanned, path) == (first, 0)


def test_differences_come_back_exactly(cache, tmp_path):
    ends = {"ends": np.int64([-(2**63)]), "embed.weight": normal(90, 8), "cast": normal(40)}
    moved = {
        "ends": np.uint64([2**64 - 1]),
        "embed.weight": normal(90, 8, seed=1),
        "cast": normal(40).astype(np.float16),
        "negative zero": np.float32([np.nan, np.inf]),
    }
    a, b = saved(tmp_path / "a.st", ODD | ends), saved(tmp_path / "b.st", ODD | moved)

    def pairs(a, b):
        with opened(a) as first, opened(b) as second:
            results = list(measure_pairs(first_pairing(first, second).matches, "close", Job()))
        rows = [(at, part.tobytes()) for p in results for at, part in p.difference.row_parts]
        plain = (p.difference._replace(casts=sorted(p.difference.casts)) for p in results)
        return [p.status for p in results], rows, repr(list(plain))

    expected = pairs(a, b)
    assert expected[1] and str(2**64 - 1 + 2**63) in expected[2] and "Cast(" in expected[2]
    assert cache.beyond_headers(pairs, a, b) == (expected, 0)


@pytest.mark.parametrize(("seed", "fault"), list(enumerate([*FAULTS, None, None, None], 100)))
def test_a_conversion_is_compared_again_without_measuring(cache, tmp_path, no_folds, seed, fault):
    case = converted(seed, fault)
    a, b = saved(tmp_path / "a.st", case.a), saved(tmp_path / "b.st", case.b)
    expected = cache.without(compared, a, b), cache.without(compared, b, a)
    assert (compared(a, b), compared(b, a)) == expected
    no_folds()
    assert (compared(a, b), compared(b, a)) == expected


def test_tolerances_and_rules_get_answers_of_their_own(cache, tmp_path, no_folds):
    w, v = normal(16, 16), normal(16, 16, seed=1)
    a = saved(tmp_path / "a.st", {"w": w, "v": v})
    b = saved(tmp_path / "b.st", {"w": w + 1e-3 * v, "v": v})
    ways = [{}, {"tolerance": tensorloupe.Tolerance(0.1)}, {"tolerance": "close"}]
    ways.append({"tolerance": tensorloupe.Tolerance(1e-7, outliers=1)})
    for at, rule in enumerate(('b = "v"', 'b = "w"\ntransforms = ["transpose axes=1,0"]')):
        (rules := tmp_path / f"{at}.toml").write_text(f'format = 1\n[[pair]]\na = "w"\n{rule}')
        ways.append({"rules": rules})
    expected = [cache.without(compared, a, b, **way) for way in ways]
    assert len(set(expected)) == 4
    assert [compared(a, b, **way) for way in ways] == expected
    no_folds()
    assert [compared(a, b, **way) for way in ways] == expected


def test_subtrees_of_one_file_are_told_apart(cache, tmp_path):
    path = saved(tmp_path / "m.st", {f"{n}.w": n * normal(9, 9) + n * n for n in (1, 2, 3)})
    for a, b in ((1, 2), (2, 1), (1, 3)):
        sources = f"{path}::{a}", f"{path}::{b}"
        assert compared(*sources) == cache.without(compared, *sources)


def test_only_the_new_steps_of_a_run_are_read(cache, tmp_path):
    def history(*filters):
        run = Run([str(tmp_path)], open_source, filters)
        return json.dumps(history_document(run.measure(Job())))

    def add(step):
        mask = {"mask": np.triu(np.full((8, 8), -np.inf, np.float32), 1)}
        saved(tmp_path / f"step_{step}.safetensors", {"w": normal(300, 300, seed=step)} | mask)

    for step in (1, 3, 4):
        add(step)
    expected, size = history(), 300 * 300 * 4
    again, read = cache.reading(history)
    assert again == expected and read < size / 4
    add(2)  # Step 3 has a new neighbour.
    grown, read = cache.reading(history)
    assert grown == cache.without(history) and 4 * size <= read < 7 * size
    assert history("w") == cache.without(history, "w")


def test_tensors_in_memory_are_never_cached(cache):
    model = {"w": normal(8, 8)}
    before = scanned(model), compared(model, {"w": normal(8, 8)})
    model["w"] += 1
    assert scanned(model) != before[0] and compared(model, {"w": normal(8, 8)}) != before[1]
    assert database.result_count() == 0
