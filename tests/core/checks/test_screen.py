"""Passing over the ordinary tensors loses no finding."""

from contextlib import closing

import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe.api.sources import open_source
from tensorloupe.checks.rules import single
from tensorloupe.checks.scan import measure_tensors
from tensorloupe.checks.thresholds import Thresholds
from tensorloupe.engine.job import Job

LEAVES = ("weight", "bias", "norm.weight", "running_var", "weight.grad", "position_ids", "data")


def odd_tensors(random):
    for n in range(400):
        shape = [(40,), (12, 16), (1, 64), ()][random.integers(4)]
        values = np.array(random.normal(random.choice([0, 1]), 10 ** random.uniform(-9, 1), shape))
        values *= random.choice([0, 1e-3, 1, 1, 1, 1e3, 1e6, 1e200])
        spot = random.choice([0, 0, 0, 0, np.nan, -np.inf, 1, 30, 1e3])
        values.reshape(-1)[0] += spot
        if values.ndim == 2 and random.random() < 0.1:
            values[:, 3] = 0
        yield f"layers.{n}.{random.choice(LEAVES)}", values
    yield "embeddings.position_ids", np.arange(64.0) + random.normal(0, 1e-3, 64)


@pytest.mark.parametrize(
    "thresholds", [{}, {"extreme": 0.5}, {"spike": 3}, {"vanishing": 0, "extreme_std": 0.1}]
)
def test_findings_are_those_of_every_rule_on_every_tensor(monkeypatch, thresholds):
    tensors, passed = dict(odd_tensors(np.random.default_rng(0))), []
    screen = single.are_ordinary

    def nothing_passes(*given):
        passed.extend(screen(*given))
        return np.zeros(len(passed), bool)

    screened = tensorloupe.scan(tensors, thresholds=thresholds).to_dict()
    monkeypatch.setattr(single, "are_ordinary", nothing_passes)
    assert tensorloupe.scan(tensors, thresholds=thresholds).to_dict() == screened
    assert sum(passed) > 5 and len(screened["findings"]) > 100


@pytest.mark.parametrize("factor", [1e-3, 1, 1e3])
def test_a_file_of_small_tensors_has_the_findings_of_the_same_in_memory(tmp_path, factor):
    """Only a file's are batched, and kept as rows."""
    random = np.random.default_rng(1)
    tensors = {
        f"layers.{n}.{leaf}": random.normal(0, 0.02, (16, 24)).astype(np.float32)
        for n in range(40)
        for leaf in ("mlp.up.weight", "mlp.down.weight")
    }
    tensors["layers.7.mlp.up.weight"] *= factor
    tensors["layers.9.mlp.down.weight"] = tensors["layers.3.mlp.down.weight"].copy()
    save_file(tensors, path := tmp_path / "model.safetensors")
    findings = tensorloupe.scan(path).to_dict()["findings"]
    assert findings == tensorloupe.scan(tensors).to_dict()["findings"]
    expected = {"duplicate": "layers.9.mlp.down.weight"}
    expected |= {"out_of_line": "layers.7.mlp.up.weight"} if factor != 1 else {}
    assert {each["kind"]: each["tensors"][0] for each in findings} == expected


@pytest.mark.parametrize("thresholds", [{}, {"spike": 3}, {"vanishing": 0, "extreme_std": 0.1}])
def test_a_tensor_that_the_window_passes_over_has_no_finding(tmp_path, thresholds):
    with np.errstate(over="ignore"):
        tensors = {n: each.astype(np.float32) for n, each in odd_tensors(np.random.default_rng(2))}
    save_file(tensors, path := tmp_path / "model.safetensors")
    with closing(open_source(path)) as snapshot:
        measured = list(measure_tensors(snapshot, list(tensors), Job()))
    limits = Thresholds.of(thresholds)
    clean = single.without_findings(measured, limits)
    faulty = {tensor.name for tensor in measured if single.findings_about(tensor, limits)}
    assert len(clean) > 5 and len(faulty) > 50 and not clean & faulty
