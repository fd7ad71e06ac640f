"""Tensors that are measured together give what each gives alone, and what numpy gives."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe.measure import batches
from tensorloupe.measure.batch_fold import BatchFold

TYPES = [np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]


def expert(number):
    return f"model.layers.0.mlp.experts.{number}.up_proj.weight"


@pytest.fixture(params=TYPES)
def models(request, tmp_path):
    random = np.random.default_rng(5)
    a = {
        expert(n): random.normal(n % 3, 0.02, (8 + n % 5, 33)).astype(request.param)
        for n in range(60)
    }
    # These fill more than one buffer, and the last has two chunks.
    for n, rows in enumerate(
        [700, 600, 500, 1025] if a[expert(0)].itemsize > 1 else [400, 300, 513]
    ):
        a[expert(60 + n)] = random.normal(0, 0.02, (rows, 1024)).astype(request.param)
    a[expert(7)][2, 3] = np.nan
    a[expert(8)][4] = 0
    a[expert(9)][:, 30] = 0
    a[expert(10)][-1, -1] = np.inf
    b = {name: (values * 1.05).astype(request.param) for name, values in a.items()}
    b[expert(11)] = a[expert(11)]
    b[expert(12)][0, 0] = np.nan
    paths = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    save_file(a, paths[0])
    save_file(b, paths[1])
    return a, b, *paths


def documents(left, right):
    return tensorloupe.scan(left).to_dict(), tensorloupe.compare(left, right).to_dict()


def test_every_figure_and_finding_is_that_of_a_tensor_measured_alone(models, monkeypatch):
    monkeypatch.setenv("TENSORLOUPE_CACHE", "off")
    seen = []
    sweep = BatchFold.sweep

    def counted(fold, *arguments):
        seen.append(len(fold.arrays))
        return sweep(fold, *arguments)

    monkeypatch.setattr(BatchFold, "sweep", counted)
    together = documents(*models[2:])
    assert set(seen) == {1, 2}
    seen.clear()
    monkeypatch.setattr(batches, "_BATCH_BYTES", 0)
    assert documents(*models[2:]) == together
    assert not seen


def test_the_figures_are_numpys(models):
    a, b, left, right = models
    scan, comparison = documents(left, right)
    assert len(scan["tensors"]) == len(comparison["pairs"]) == len(a)
    for row in scan["tensors"]:
        values = a[row["name"]].astype(np.float64)
        finite = values[np.isfinite(values)]
        assert row["nan_count"] == np.isnan(values).sum()
        assert (row["min"], row["max"]) == (finite.min(), finite.max())
        assert row["std"] == pytest.approx(finite.std(), rel=1e-12)
    for row in comparison["pairs"]:
        x, y = a[row["a"]].astype(np.float64), b[row["b"]].astype(np.float64)
        if np.isfinite(x + y).all():
            assert row["changed_count"] == (x != y).sum()
            assert row["max_abs"] == np.abs(y - x).max()
