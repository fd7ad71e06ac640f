"""Modules that PEFT calls otherwise than the base's file does."""

import numpy as np
import pytest

import tensorloupe
from tests.core.anatomy.adapters.test_merging import adapter, alarms, diff
from tests.quantizers import write_folder

PREFIX = "base_model.model."


def draw(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.1, shape).astype("f4")


def test_a_saved_head_replaces_embed_out(tmp_path):
    weights = {"gpt_neox.embed_in.weight": draw(40, 16), "embed_out.weight": draw(40, 16, seed=1)}
    base, head = write_folder(tmp_path / "base", weights), draw(40, 16, seed=2)
    saved = adapter(tmp_path / "saved", {f"{PREFIX}lm_head.weight": head})
    with tensorloupe.open(f"{base}+{saved}") as merged:
        assert sorted(merged) == sorted(weights)
        np.testing.assert_array_equal(merged["embed_out.weight"].numpy(), head)


@pytest.mark.parametrize(
    ("targets", "stored"),
    [
        (
            ["q_proj", "fc2"],
            {
                "layers.0.attention.q_proj": "encoder.layer.0.attention.attention.query.weight",
                "layers.0.mlp.fc2": "encoder.layer.0.output.dense.weight",
            },
        ),
        (
            ["attention"],
            {
                "head.attention": "head.attention.in_proj_weight",
                "head.attention.base_layer.out_proj": "head.attention.out_proj.weight",
            },
        ),
    ],
)
def test_factors_find_their_weights(tmp_path, targets, stored):
    weights, merged, factors = {}, {}, {}
    for seed, (module, name) in enumerate(stored.items()):
        weights[name], up, down = (draw(*s, seed=seed) for s in ((48, 16), (48, 4), (4, 16)))
        factors |= {f"{PREFIX}{module}.lora_B.weight": up, f"{PREFIX}{module}.lora_A.weight": down}
        merged[name] = weights[name] + 2 * up @ down
    base = write_folder(tmp_path / "base", weights)
    lora = adapter(tmp_path / "lora", factors, target_modules=targets)
    assert alarms(tensorloupe.scan(lora).to_dict()) == []
    assert diff(f"{base}+{lora}", merged)["verdict"] == "equivalent"
