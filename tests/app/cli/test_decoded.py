"""A quantized model opened alone is judged as its weights, and `--decoded` lists them."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tensorloupe
from tests.quantizers import SCHEMES, model

WEIGHTS = model(np.random.default_rng(0))
NAME, STEM = "layers.1.up.weight", "layers.1.up."


@pytest.fixture
def int8(tmp_path):
    """Its path, and the right values of `NAME`."""
    path = SCHEMES["int8"](tmp_path / "int8", WEIGHTS)
    tensors = load_file(path / "model.safetensors")
    save_file(tensors | {f"{STEM}input_scale": np.ones(1, "f")}, path / "model.safetensors")
    return path, tensors[NAME] * tensors[f"{STEM}SCB"][:, None].astype(np.float64) / 127


@pytest.mark.parametrize("scheme", ["gptq4", "nf4", "mlx3", "packed8"])
@pytest.mark.parametrize("command", ["ls", "stats"])
def test_the_weights_have_the_float_model_s_names_and_shapes(cli, tmp_path, scheme, command):
    path = SCHEMES[scheme](tmp_path / "m", WEIGHTS)
    tensors = cli(command, path, "--decoded", "--json").document["tensors"]
    shapes = {name: values.shape for name, values in WEIGHTS.items()}
    assert {each["name"]: tuple(each["shape"]) for each in tensors} == shapes
    assert not any(each["packed"] for each in tensors)


def test_the_cache_keeps_codes_and_weights_of_one_name_apart(cli, int8, cache):
    path, right = int8
    for _ in range(2):
        for flags, largest in (((), 127), (("--decoded",), right.max())):
            document = cli("stats", path, "--filter", NAME, "--json", *flags).document
            assert document["tensors"][0]["max"] == pytest.approx(largest, rel=1e-6)


def test_show_export_and_python_give_the_values(cli, int8, tmp_path):
    path, right = int8
    shown = cli("show", path, NAME, "--decoded", "--full", "--json").document["values"]
    assert cli("export", path, tmp_path / "out.safetensors", "--decoded").status == 0
    exported = load_file(tmp_path / "out.safetensors")
    assert exported.keys() == WEIGHTS.keys()
    with tensorloupe.open(path, decoded=True) as snapshot:
        for values in (np.reshape(shown, right.shape), exported[NAME], snapshot[NAME].numpy()):
            np.testing.assert_allclose(values, right, rtol=1e-6)


@pytest.mark.parametrize(
    "words",
    [
        ["check"],
        ["check", "--filter", f"{STEM}qweight"],
        ["stats"],
        ["stats", "--filter", f"{STEM}qweight"],
        ["stats", "--decoded"],
    ],
)
def test_findings_are_about_the_weights_whatever_is_listed(cli, tmp_path, words):
    file = SCHEMES["gptq4"](tmp_path / "m", WEIGHTS) / "model.safetensors"
    tensors = load_file(file)
    tensors[f"{STEM}scales"][1, 5] = np.nan
    save_file(tensors, file)
    findings = cli(*words, file.parent, "--json").document["findings"]
    grave = [(f["kind"], f["tensors"], f["index"]) for f in findings if f["severity"] != "info"]
    assert grave == [("nan", [NAME], [5, 64])]
