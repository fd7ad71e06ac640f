"""AWQ's and SmoothQuant's factors are recovered from the two models, and must cancel."""

import json

import ml_dtypes
import numpy as np
import pytest

import tensorloupe
from tests.quantizers import SCHEMES

WIDTH, INNER = 128, 192
SHAPES = {
    **{f"self_attn.{role}_proj": (WIDTH, WIDTH) for role in "qkvo"},
    **{f"mlp.{role}_proj": (INNER, WIDTH) for role in ("gate", "up")},
    "mlp.down_proj": (WIDTH, INNER),
}
SEAMS = {
    "input_layernorm": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "self_attn.v_proj": ("self_attn.o_proj",),
    "post_attention_layernorm": ("mlp.gate_proj", "mlp.up_proj"),
    "mlp.up_proj": ("mlp.down_proj",),
}
LAYER = "model.layers.1."


def narrow(values):
    return values.astype(ml_dtypes.bfloat16).astype(np.float32)


def source():
    rng = np.random.default_rng(0)
    weights = {"model.norm.weight": rng.normal(1, 0.1, WIDTH)}
    for stem in (f"model.layers.{layer}." for layer in range(3)):
        weights |= {f"{stem}{m}.weight": rng.normal(0, 0.02, shape) for m, shape in SHAPES.items()}
        weights |= {f"{stem}{m}.weight": rng.normal(1, 0.1, WIDTH) for m in SEAMS if "norm" in m}
        weights[f"{stem}self_attn.v_proj.bias"] = rng.normal(0, 0.02, WIDTH)
    return {name: narrow(values) for name, values in weights.items()}


def smoothed(weights, forgotten=(), spread=0.4, offset=0):
    """`forgotten` are the modules of one layer that do not get their factors."""
    rng, weights = np.random.default_rng(1), dict(weights)
    for stem in (f"model.layers.{layer}." for layer in range(3)):
        skipped = forgotten if stem == LAYER else ()
        for first, following in SEAMS.items():
            factors = np.exp(rng.normal(0, spread, len(weights[f"{stem}{first}.weight"])))
            less = offset * ("norm" in first)
            for name in {f"{stem}{first}.weight", f"{stem}{first}.bias"} & weights.keys():
                if f"{first} rows" not in skipped:
                    weights[name] = narrow(((weights[name].T + less) / factors).T - less)
            for name in (f"{stem}{module}.weight" for module in following if module not in skipped):
                weights[name] = narrow(weights[name] * factors)
    return weights


def diff(a, b):
    return tensorloupe.compare(a, b).to_dict()


@pytest.mark.parametrize("scheme", ["awq", "packed4", "packed8", "int8", "mlx3", "nvfp4", "Q4_0"])
@pytest.mark.parametrize("spread", [0.1, 0.5])
def test_factors_that_cancel_leave_the_same_model(tmp_path, scheme, spread):
    sides = source(), SCHEMES[scheme](tmp_path / "b", smoothed(source(), spread=spread))
    for a, b in (sides, sides[::-1]):
        document = diff(a, b)
        assert document["verdict"] == "equivalent", document["summary"]
        assert "factors that cancel" in document["summary"]
        assert not [f for f in document["findings"] if f["severity"] != "info"]


def test_two_quantizations_of_which_one_moved_factors(tmp_path):
    a = SCHEMES["nf4"](tmp_path / "a", source())
    assert diff(a, SCHEMES["awq"](tmp_path / "b", smoothed(source())))["verdict"] == "equivalent"


@pytest.mark.parametrize("scheme", ["awq", "int8"])
@pytest.mark.parametrize(
    ("forgotten", "guilty"),
    [
        ("self_attn.k_proj", ["self_attn.k_proj"]),
        ("input_layernorm rows", SEAMS["input_layernorm"] + ("self_attn.o_proj",)),
        ("mlp.down_proj", ["mlp.up_proj"]),
        ("mlp.up_proj rows", ["mlp.down_proj"]),
    ],
)
def test_factors_that_do_not_cancel_are_a_fault(tmp_path, scheme, forgotten, guilty):
    document = diff(source(), SCHEMES[scheme](tmp_path / "b", smoothed(source(), [forgotten])))
    blamed = {n for f in document["findings"] if f["severity"] == "critical" for n in f["tensors"]}
    assert document["verdict"] == "different"
    assert blamed and blamed <= {f"{LAYER}{module}.weight" for module in guilty}


@pytest.mark.parametrize("share", [0.005, 0.02, 0.1])
def test_norms_that_were_trained_are_not_excused_by_coarse_weights(tmp_path, share):
    rng, weights = np.random.default_rng(2), source()
    norms = [name for name in weights if "layernorm" in name]
    weights |= {name: narrow(weights[name] * rng.normal(1, share, WIDTH)) for name in norms}
    assert diff(source(), SCHEMES["awq"](tmp_path / "b", weights))["verdict"] == "different"


@pytest.mark.parametrize("offset", [0, 1])
def test_a_norm_of_gemma_is_one_more_than_it_stores(tmp_path, offset):
    a = SCHEMES["float32"](tmp_path / "a", source())
    b = SCHEMES["int8"](tmp_path / "b", smoothed(source(), offset=offset))
    for config in (a / "config.json", b / "config.json"):
        config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "gemma"}))
    assert (diff(a, b)["verdict"] == "equivalent") == bool(offset)


def test_a_faint_fine_tune_of_many_layers_shows_no_factors(tmp_path):
    """Its norms move by one step here and there, which some matrix's noise will seem to follow."""
    rng = np.random.default_rng(3)
    exact = {"embed.weight": rng.normal(0, 1e-4, (64, 64)), "norm.weight": np.ones(64)}
    for stem in (f"model.layers.{layer}." for layer in range(20)):
        exact[f"{stem}post_attention_layernorm.weight"] = rng.normal(1, 0.02, 64)
        for module in (f"mlp.experts.{n}.{role}_proj" for n in range(4) for role in ("gate", "up")):
            exact[f"{stem}{module}.weight"] = rng.normal(0, 0.02, (32, 64))
    moved = {name: values + rng.normal(0, 3e-4, values.shape) for name, values in exact.items()}
    a, b = (
        SCHEMES["fp8 by block"](tmp_path / side, {n: narrow(v) for n, v in weights.items()})
        for side, weights in (("a", exact), ("b", moved))
    )
    document = diff(a, b)
    assert document["verdict"] == "different" and "factors" not in document["summary"]
