"""A quantized model is listed and decoded part by part, with the same result."""

import ml_dtypes
import numpy as np
import pytest

from tensorloupe.api.sources import opened
from tensorloupe.checks import scan, turns
from tensorloupe.engine.job import Job
from tests.caching import Cache, normal, saved, scanned

NAMES = [f"model.layers.{n}.mlp.up_proj.weight" for n in range(5)]


@pytest.fixture
def model(tmp_path):
    tensors = {"model.norm.weight": normal(32)}
    for n, name in enumerate(NAMES):
        tensors[name] = normal(16, 32, seed=n).astype(ml_dtypes.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = np.float32([[np.nan if n == 3 else 0.02]])
    return saved(tmp_path / "model.safetensors", tensors)


def test_each_weight_is_decoded_once_and_soon_after_its_codes_are_listed(model, monkeypatch):
    monkeypatch.setattr(turns, "_TURN_BYTES", 2 * 16 * 32)
    order, measure = [], scan.measure_tensors

    def noted(snapshot, names, *rest, **options):
        order.extend((n, bool(snapshot.entries[n].decoded_from)) for n in names if n in NAMES)
        return measure(snapshot, names, *rest, **options)

    monkeypatch.setattr(scan, "measure_tensors", noted)
    with opened(model) as snapshot:
        scan.scan_snapshot(snapshot, job := Job())
    parts = NAMES[:2], NAMES[2:4], NAMES[4:]
    assert order == [(name, kind) for part in parts for kind in (False, True) for name in part]
    assert job.done == job.total


@pytest.mark.parametrize("decoded", [False, True])
def test_the_result_is_the_same_and_is_cached(model, monkeypatch, tmp_path, decoded):
    whole = scanned(model, decoded=decoded)
    assert f"{NAMES[3]} holds 512 NaN values" in whole
    monkeypatch.setattr(turns, "_TURN_BYTES", 1)
    cache = Cache(tmp_path / "cache", monkeypatch)
    assert scanned(model, decoded=decoded) == whole
    assert cache.beyond_headers(scanned, model, decoded=decoded) == (whole, 0)
