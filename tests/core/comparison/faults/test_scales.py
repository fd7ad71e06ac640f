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
