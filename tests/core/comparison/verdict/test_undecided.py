"""Weights that cannot be had are not compared, and leave the verdict open."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tensorloupe
from tests.quantizers import SCHEMES, model, write_folder

WEIGHTS = model(np.random.default_rng(0))
NORM = "layers.0.norm.weight"


def diff(a, b):
    return tensorloupe.compare(a, b).to_dict()


def as_codes(codes, scale=None):
    """Symmetric int8 by row, under the names that some library gives the two parts."""
    tensors = {}
    for name, weight in WEIGHTS.items():
        if weight.ndim == 1:
            tensors[name] = weight
            continue
        stem, scales = name.removesuffix("weight"), np.abs(weight).max(1, keepdims=True) / 127
        tensors[stem + codes] = np.round(weight / scales).astype(np.int8)
        tensors |= {stem + scale: scales} if scale else {}
    return tensors


UNKNOWN = [("_weight_qdata", "_weight_scale"), ("weight.codes", "weight.scales"), ("weight", None)]


@pytest.mark.parametrize("names", UNKNOWN)
@pytest.mark.parametrize("backwards", [False, True])
def test_codes_in_an_unknown_packing_get_no_figures(names, backwards):
    document = diff(*(WEIGHTS, as_codes(*names))[:: -1 if backwards else 1])
    assert document["verdict"] == "undecided"
    assert "int8 codes" in document["summary"] and "%" not in document["summary"]
    open_pairs = [pair for pair in document["pairs"] if pair["status"] != "identical"]
    assert [(p["status"], p["rel_l2"]) for p in open_pairs] == [("incomparable", None)] * 4
    assert [finding["kind"] for finding in document["findings"]] == ["incomparable"]


@pytest.mark.parametrize("names", UNKNOWN)
def test_a_sure_difference_beside_unknown_codes_decides(names):
    assert diff(WEIGHTS, as_codes(*names) | {NORM: WEIGHTS[NORM] * 2})["verdict"] == "different"


@pytest.mark.parametrize("names", UNKNOWN)
def test_copies_in_an_unknown_packing_are_identical(names):
    assert diff(as_codes(*names), as_codes(*names))["verdict"] == "identical"


@pytest.mark.parametrize("schemes", [("gptq4", "awq"), ("fp8 by row", "fp8 by block")])
def test_sides_with_the_same_names_are_each_decoded_by_their_own_scheme(tmp_path, schemes):
    document = diff(*(SCHEMES[s](tmp_path / s.replace(" ", ""), WEIGHTS) for s in schemes))
    assert document["verdict"] == "equivalent"
    assert max(pair["rel_l2"] for pair in document["pairs"]) < 0.05


def test_known_names_under_an_unknown_method_are_not_called_another_model(tmp_path):
    tensors = load_file(SCHEMES["gptq4"](tmp_path / "a", WEIGHTS) / "model.safetensors")
    rng = np.random.default_rng(0)
    tensors |= {name: rng.permutation(t) for name, t in tensors.items() if name.endswith("qweight")}
    b = write_folder(tmp_path / "b", tensors, quantization_config={"quant_method": "novel"})
    document = diff(WEIGHTS, b)
    assert document["verdict"] == "undecided" and "“novel”" in document["summary"]


def test_factors_that_were_moved_into_the_norms_are_not_called_training(tmp_path):
    factors = np.random.default_rng(0).uniform(0.6, 1.6, 256).astype(np.float32)
    smoothed = {name: w * factors if w.ndim == 2 else w / factors for name, w in WEIGHTS.items()}
    # Where the channels are the rows, it is not known which matrices must share their factors.
    source, smoothed = ({n: w.T.copy() for n, w in side.items()} for side in (WEIGHTS, smoothed))
    rest = {"final_norm.weight": factors}
    document = diff(source | rest, SCHEMES["int8"](tmp_path / "b", smoothed | rest))
    assert document["verdict"] == "undecided" and "SmoothQuant" in document["summary"]


def adapter(path, config, extra=(), stem="base_model.model.layers.0.up", rows=64):
    rng = np.random.default_rng(1)
    up, down = (rng.normal(0, 0.02, s).astype(np.float32) for s in ((rows, 4), (4, 256)))
    tensors = {f"{stem}.lora_B.weight": up, f"{stem}.lora_A.weight": down}
    tensors |= {f"{stem}.{name}": np.ones(64, np.float32) for name in extra}
    path.mkdir(exist_ok=True)
    save_file(tensors, path / "adapter_model.safetensors")
    if config is not None:
        (path / "adapter_config.json").write_text(json.dumps(config))
    return path


PLAIN = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "init_lora_weights": True, "use_dora": False}


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"config": PLAIN | {"init_lora_weights": "pissa_niter_4"}}, "pissa"),
        ({"config": PLAIN | {"init_lora_weights": "loftq"}}, "loftq"),
        ({"config": PLAIN | {"peft_type": "ADALORA"}}, "ADALORA"),
        ({"config": PLAIN | {"use_dora": True}}, "use_dora"),
        ({"config": PLAIN, "extra": ["lora_magnitude_vector"]}, "use_dora"),
        ({"config": PLAIN, "extra": ["dora_scale"]}, "dora_scale"),
        ({"config": PLAIN | {"r": 8}}, "rank 8"),
        ({"config": PLAIN | {"target_modules": ["down"]}}, "target_modules"),
        ({"config": PLAIN | {"option_of_next_year": {"size": 3}}}, "option_of_next_year"),
        ({"config": PLAIN | {"alpha_pattern": {"(a+)+b": 2}}}, "scale is not known"),
        ({"config": PLAIN, "extra": ["lora_E"]}, "lora_E"),
        ({"config": {"r": 4}}, "scale is not known"),
        ({"config": None}, "scale is not known"),
        ({"config": PLAIN, "rows": 48}, "do not fit"),
        ({"config": PLAIN, "stem": "base_model.model.layers.7.up"}, "base model lacks"),
        ({"config": PLAIN, "stem": "base_model.model." * 2 + "layers.0.up"}, "prefix"),
    ],
)
def test_an_adapter_is_not_merged_by_guess(tmp_path, options, told):
    document = diff(WEIGHTS, adapter(tmp_path, **options))
    assert document["verdict"] == "undecided" and told in document["summary"]
    assert all(pair["rel_l2"] is None for pair in document["pairs"])


@pytest.mark.parametrize(
    ("patterns", "scale"), [({r"layers\.[0-3]\.(up|gate)": 2}, 0.5), ({"^up": 2, "p": 4}, 2)]
)
def test_an_alpha_pattern_is_a_regular_expression_for_the_end_of_a_name(tmp_path, patterns, scale):
    (pair,) = diff(WEIGHTS, adapter(tmp_path, PLAIN | {"alpha_pattern": patterns}))["pairs"]
    assert pair["transforms"][0]["scale"] == scale


def test_diffusers_keeps_the_alpha_in_the_header(tmp_path):
    file = adapter(tmp_path, None, stem="unet.layers.0.up") / "adapter_model.safetensors"
    header = json.dumps({"text_encoder.lora_alpha": 1, "unet.lora_alpha": 12, "unet.r": 4})
    save_file(load_file(file), tmp_path / "w.safetensors", {"lora_adapter_metadata": header})
    (pair,) = diff(WEIGHTS, tmp_path / "w.safetensors")["pairs"]
    assert pair["transforms"][0]["scale"] == 3


@pytest.mark.parametrize("change", [{"lora_alpha": 4}, {"use_rslora": True}, {"use_dora": True}])
def test_equal_factors_under_other_options_are_another_adapter(tmp_path, change):
    a, b = adapter(tmp_path / "a", PLAIN), adapter(tmp_path / "b", PLAIN | change)
    document = diff(a, b)
    assert document["verdict"] == "different" and "adapter" in document["behaviour"][0]["what"]
    harmless = adapter(tmp_path / "c", PLAIN | {"lora_dropout": 0.1})
    assert diff(a, harmless)["verdict"] == "identical"


@pytest.mark.parametrize(("layers", "verdict"), [((0, 1, 2), "undecided"), ((1,), "different")])
def test_a_fused_tensor_that_a_converter_regroups_in_every_layer(tmp_path, layers, verdict):
    rng, a = np.random.default_rng(0), {}
    for layer in range(3):
        for role in "qkv", "up", "down":
            a[f"h.{layer}.{role}.weight"] = rng.normal(size=(96, 32)).astype(np.float32)
    names = (f"h.{layer}.qkv.weight" for layer in layers)
    b = a | {name: a[name].reshape(4, 3, 8, 32).swapaxes(0, 1).reshape(96, 32) for name in names}
    assert diff(a, SCHEMES["Q8_0"](tmp_path / "b", b))["verdict"] == verdict


def test_a_dense_layer_after_a_convolution_with_its_channels_last():
    rng = np.random.default_rng(0)
    shapes = {"conv": (8, 3, 5, 5), "fc": (20, 8 * 36), "out": (10, 20)}
    a = {f"{name}.weight": rng.normal(size=shape) for name, shape in shapes.items()}
    b = {
        "conv/kernel": a["conv.weight"].transpose(2, 3, 1, 0),
        "fc/kernel": a["fc.weight"].reshape(20, 8, 6, 6).transpose(2, 3, 1, 0).reshape(-1, 20),
        "out/kernel": a["out.weight"].T,
    }
    document = diff(a, b)
    assert document["verdict"] == "undecided" and "another order" in document["summary"]


def test_sameness_comes_with_what_it_does_not_cover(tmp_path):
    unknown = diff(WEIGHTS, SCHEMES["Q8_0"](tmp_path / "b", WEIGHTS))
    assert "weights of “test” laid out is not known" in unknown["summary"]
    matrices = {name: w for name, w in WEIGHTS.items() if w.ndim == 2}
    nameless = diff(matrices, dict(zip("pqrs", matrices.values(), strict=True)))
    assert nameless["summary"].startswith("The same weights.") and "swap" in nameless["summary"]
    a = matrices | {"embed.weight": np.random.default_rng(1).normal(size=(40, 256))}
    turned = diff(a, {name.replace("weight", "kernel"): w.T for name, w in a.items()})
    assert turned["unchecked"] == [
        "Nothing tells whether B is meant to hold embed.weight transposed."
    ]
