"""What rounding explains, what it could hide, and what moved apart from it."""

import re

import numpy as np
import pytest
from safetensors.numpy import load_file

import tensorloupe
from tests.quantizers import SCHEMES, model, moved, write_folder

UP = "layers.0.up.weight"


@pytest.fixture
def diff(tmp_path):
    def diff(first, a, second, b, **options):
        paths = SCHEMES[first](tmp_path / "a", a), SCHEMES[second](tmp_path / "b", b)
        return tensorloupe.compare(*paths, **options).to_dict()

    return diff


@pytest.mark.parametrize("seed", range(120))
def test_two_roundings_of_a_model_are_never_different_nor_two_models_equivalent(diff, seed):
    rng = np.random.default_rng(seed)
    first, second = rng.choice(list(SCHEMES), 2)
    weights, is_related = model(rng), seed % 2 == 0
    document = diff(first, weights, second, weights if is_related else model(rng))
    right = ("identical", "equivalent") if is_related else ("different",)
    assert document["verdict"] in right, (first, second, document["summary"])


@pytest.mark.parametrize("schemes", [("packed4", "nf4"), ("gptq4", "awq"), ("Q4_0", "Q4_0")])
def test_a_fine_tune_is_measured_through_two_roundings(diff, schemes):
    rng = np.random.default_rng(0)
    weights = model(rng)
    document = diff(schemes[0], weights, schemes[1], moved(weights, 0.4, rng))
    assert document["verdict"] == "different"
    assert {pair["status"] for pair in document["pairs"]} == {"changed"}
    assert [pair["beyond_rounding"] for pair in document["pairs"]] == pytest.approx([0.4] * 6, 0.08)


def test_a_small_movement_is_told_apart_from_a_larger_rounding(diff):
    rng = np.random.default_rng(0)
    weights = model(rng)
    summary = diff("Q8_0", moved(weights, 0.002, rng), "Q4_0", weights)["summary"]
    (share,) = re.findall(r"Apart from rounding, 2 tensors moved by about ([0-9.]+) %", summary)
    assert float(share) == pytest.approx(0.2, 0.02)
    assert "Within the rounding: " in summary and "Unchanged" not in summary


@pytest.mark.parametrize("second", ["gptq2", "gptq4", "awq", "mlx3", "Q4_0", "nf4", "Q8_0"])
@pytest.mark.parametrize("share", [0.0003, 0.003, 0.02, 0.1])
def test_a_change_is_seen_or_no_larger_than_what_rounding_is_said_to_hide(diff, second, share):
    rng = np.random.default_rng(1)
    weights = model(rng)
    tuned = weights | {UP: moved(weights, share, rng)[UP]}
    document = diff("float32", tuned, second, weights)
    (pair,) = (pair for pair in document["pairs"] if pair["a"] == UP)
    if pair["status"] != "changed":
        assert pair["could_hide"] >= share
        assert "The same model" not in document["summary"] or share < 0.001
        assert "could hide a change of up to" in document["summary"] or share < 0.001


def test_a_tolerance_is_the_whole_allowance(diff):
    weights = model(np.random.default_rng(0))
    document = diff("float32", weights, "Q4_0", weights, tolerance="exact")
    assert document["verdict"] == "different" and not document["findings"]
    assert "4 pairs are only rounded, but by more than the tolerance" in document["summary"]
    wide = tensorloupe.Tolerance(atol=1.0)
    assert diff("float32", weights, "Q4_0", weights, tolerance=wide)["verdict"] == "equivalent"


@pytest.mark.parametrize("scheme", ["gptq4", "nf4", "int8", "Q4_0"])
def test_copies_of_a_quantized_model_are_identical(diff, scheme):
    weights = model(np.random.default_rng(0))
    assert diff(scheme, weights, scheme, weights)["verdict"] == "identical"


def test_a_changed_scale_in_a_copy_is_measured_in_the_weight(tmp_path):
    a = SCHEMES["int8"](tmp_path / "a", model(np.random.default_rng(0), layers=3))
    tensors = load_file(a / "model.safetensors")
    codes, scales = (tensors[f"layers.1.up.{part}"].astype(float) for part in ("weight", "SCB"))
    tensors["layers.1.up.SCB"][5] *= 3
    document = tensorloupe.compare(a, write_folder(tmp_path / "b", tensors)).to_dict()
    (pair,) = (pair for pair in document["pairs"] if pair["status"] != "identical")
    weight = codes * scales[:, None]
    assert pair["a"] == "layers.1.up.weight"
    assert pair["rel_l2"] == pytest.approx(2 * np.linalg.norm(weight[5]) / np.linalg.norm(weight))


@pytest.mark.parametrize(("factor", "verdict"), [(1.3, "equivalent"), (0, "different")])
def test_two_calibrations_give_other_scales_of_activations(tmp_path, factor, verdict):
    a = SCHEMES["fp8 by row"](tmp_path / "a", model(np.random.default_rng(0)))
    with tensorloupe.open(a) as snapshot:
        codes = {name: snapshot[name].numpy() for name in snapshot}
    sides = (codes | {"layers.0.up.input_scale": np.float32([s])} for s in (0.1, 0.1 * factor))
    document = tensorloupe.compare(*sides).to_dict()
    assert document["verdict"] == verdict
    assert ("scales of activations" in document["summary"]) == (verdict == "equivalent")
