"""A mistake in one layer's scales or groups is critical; other weights in one layer are not."""

import numpy as np
import pytest
from safetensors.torch import load_file

import tensorloupe
from tests.quantizers import SCHEMES, model, moved, write_folder

WEIGHTS = model(np.random.default_rng(0), layers=4)
STEM = "layers.1.up."
SCALES = {
    "gptq2": "scales",
    "gptq4": "scales",
    "awq": "scales",
    "packed8": "weight_scale",
    "mlx6": "scales",
    "nf4": "weight.absmax",
    "int8": "SCB",
    "fp8 by block": "weight_scale",
}


def blamed(a, b):
    document = tensorloupe.compare(a, b).to_dict()
    assert document["verdict"] == "different"
    return [(f["kind"], *f["tensors"]) for f in document["findings"] if f["severity"] == "critical"]


@pytest.mark.parametrize("scheme", SCALES)
@pytest.mark.parametrize("against", ["source", "copy"])
def test_the_scales_of_one_layer_are_off(tmp_path, scheme, against):
    sound, damaged = (SCHEMES[scheme](tmp_path / side, WEIGHTS) for side in "ab")
    tensors, config = load_file(sound / "model.safetensors"), (sound / "config.json").read_text()
    scales = tensors[STEM + SCALES[scheme]].clone()
    scales.view(-1)[::2] *= 2
    write_folder(damaged, tensors | {STEM + SCALES[scheme]: scales})
    (damaged / "config.json").write_text(config)
    ((kind, name),) = blamed(WEIGHTS if against == "source" else sound, damaged)
    assert kind == "scale" and name.startswith(STEM)


@pytest.mark.parametrize("scheme", list(SCALES)[1:])  # Two bits hide a change of 40 %.
@pytest.mark.parametrize("share", [0.4, 5])
def test_a_layer_that_was_trained_is_not_blamed(tmp_path, scheme, share):
    name = f"{STEM}weight"
    trained = WEIGHTS | moved({name: WEIGHTS[name]}, share, np.random.default_rng(1))
    assert blamed(WEIGHTS, SCHEMES[scheme](tmp_path / "b", trained)) == []


@pytest.mark.parametrize("scheme", ["gptq4", "packed4", "awq"])
@pytest.mark.parametrize("factor", [0.89, 1.1])
@pytest.mark.parametrize("stem", [STEM, "layers."])
def test_a_factor_that_stays_within_the_bounds(tmp_path, scheme, factor, stem):
    scaled = {n: w * factor for n, w in WEIGHTS.items() if n.startswith(stem) and w.ndim == 2}
    found = blamed(WEIGHTS, SCHEMES[scheme](tmp_path / "b", WEIGHTS | scaled))
    assert found and all(kind == "scale" and name.startswith(stem) for kind, name, *_ in found)


def test_clipped_outliers_are_no_factor(tmp_path):
    name = f"{STEM}weight"
    source, clipped = WEIGHTS[name].copy(), WEIGHTS[name].copy()
    source[:, ::64], clipped[:, ::64] = 0.25, 0.2
    folder = SCHEMES["gptq4"](tmp_path / "b", WEIGHTS | {name: clipped})
    document = tensorloupe.compare(WEIGHTS | {name: source}, folder).to_dict()
    assert document["verdict"] == "equivalent"
