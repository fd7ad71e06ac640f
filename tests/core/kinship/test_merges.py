"""Recipes of mergekit's own merges, and none where there is no merge."""

from itertools import accumulate
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tensorloupe

MERGES = Path(__file__).parents[2] / "fixtures" / "mergekit"


def surveyed(*names):
    return tensorloupe.survey(*(MERGES / f"{n}.safetensors" for n in ("base", *names))).to_dict()


def relations(result):
    return [model["relation"] for model in result["models"][1:]]


@pytest.mark.parametrize(("name", "a", "b"), [("linear", 0.3, 0.7), ("arithmetic", 0.8, 1.2)])
def test_linear_coefficients_come_back_in_any_order(name, a, b):
    result = surveyed("a", name, "b")
    assert relations(result) == ["tuned", "merged", "tuned"]
    (recipe,) = result["recipes"]
    assert (recipe["model"], recipe["linear"], recipe["by_layer"]) == (2, True, [])
    assert recipe["coefficients"] == pytest.approx([0, a, 0, b], abs=0.02)


def test_slerp_has_coefficients_by_layer():
    (recipe,) = surveyed("a", "b", "slerp")["recipes"]
    for part, ends in (("attention", (0.1, 0.9)), ("feed-forward", (0.8, 0.2))):
        found = [each["coefficients"][1:3] for each in recipe["by_layer"] if each["part"] == part]
        turns = np.linspace(*ends, 4)
        np.testing.assert_allclose(found, np.stack([1 - turns, turns], 1), atol=0.02)


@pytest.mark.parametrize("name", ["ties", "dare"])
def test_a_sparse_merge_is_not_called_linear(name):
    result = surveyed(name, "a", "b")
    (recipe,) = result["recipes"]
    assert (recipe["model"], recipe["linear"]) == (1, False)
    assert recipe["residual"] > 0.4
    assert "is no linear merge" in result["summary"]


def test_copied_layers_are_named():
    told = "layers 0 to 1 from a.safetensors; layers 2 to 3 from b.safetensors"
    assert told in surveyed("a", "b", "halves")["summary"]
    copied = surveyed("a", "b", "deeper")["models"][3]["copied_layers"]
    found = [(each["model"], each["from_layer"]) for each in copied]
    assert found == [(1, 0), (1, 1), (1, 2), (2, 1), (2, 2), (2, 3)]


def test_among_many_merges_each_is_told_by_its_real_parents():
    result = surveyed("linear", "ties", "b", "arithmetic", "slerp", "a", "halves")
    assert [recipe["model"] for recipe in result["recipes"]] == [1, 2, 4, 5, 7]
    for recipe in result["recipes"]:
        assert np.flatnonzero(recipe["coefficients"]).tolist() == [3, 6]


def models(*updates):
    base = np.random.default_rng(99).normal(size=(4, 40, 40))
    stacks = ((base + 0.05 * update).astype(np.float32) for update in (0, *updates))
    return [{f"layers.{n}.up_proj.weight": w for n, w in enumerate(each)} for each in stacks]


@pytest.mark.parametrize("shared", [0, 0.5, 1, 2, 4])
@pytest.mark.parametrize("count", [2, 3, 5])
def test_fine_tunes_that_are_merely_alike_have_no_recipe(shared, count):
    common, *own = np.random.default_rng(count).normal(size=(count + 1, 4, 40, 40))
    result = tensorloupe.survey(*models(*(shared * common + each for each in own))).to_dict()
    assert (result["recipes"], set(relations(result))) == ([], {"tuned"})


def test_half_a_fine_tune_is_the_merge_and_a_copy_is_none():
    a, b = np.random.default_rng(0).normal(size=(2, 4, 40, 40))
    result = tensorloupe.survey(*models(a / 2, a, b, b)).to_dict()
    assert relations(result) == ["merged", "tuned", "tuned", "tuned"]
    assert result["recipes"][0]["coefficients"] == pytest.approx([0, 0, 0.5, 0, 0], abs=1e-4)
    assert "again, but for rounding" in result["models"][4]["remark"]


def in_bfloat16(model):
    return {name: values.astype(ml_dtypes.bfloat16) for name, values in model.items()}


def test_coefficients_come_back_from_updates_smaller_than_a_step_of_bfloat16():
    updates = 0.06 * np.random.default_rng(0).normal(size=(2, 4, 40, 40))
    base, a, b = map(in_bfloat16, models(*updates))
    merge = {name: 0.6 * a[name].astype("f4") + 0.4 * b[name].astype("f4") for name in base}
    (recipe,) = tensorloupe.survey(base, a, b, in_bfloat16(merge)).to_dict()["recipes"]
    assert recipe["linear"]
    assert recipe["coefficients"] == pytest.approx([0, 0.6, 0.4, 0], abs=0.01)


@pytest.mark.parametrize("share", [0.05, 0.1])
def test_a_merge_that_is_mostly_one_parent_is_still_the_merge(share):
    a, b = np.random.default_rng(0).normal(size=(2, 4, 40, 40))
    result = tensorloupe.survey(*map(in_bfloat16, models((1 - share) * a + share * b, a, b)))
    assert relations(result.to_dict()) == ["merged", "tuned", "tuned"]


@pytest.mark.parametrize("steps", [(10, 12, 14), (10, 30, 50), (95, 100)])
def test_steps_of_a_run_with_momentum_are_no_merges(steps):
    gradients = np.random.default_rng(0).normal(size=(101, 4, 40, 40))
    path = np.array([*accumulate(gradients, lambda moment, new: 0.9 * moment + new)]).cumsum(0)
    assert not tensorloupe.survey(*models(*path[list(steps)] / 50)).to_dict()["recipes"]


def test_a_fragment_is_related_and_hides_no_recipe():
    a, b = np.random.default_rng(0).normal(size=(2, 4, 40, 40))
    base, *others = models(a, b, (a + b) / 2)
    fragment = dict(list(others[0].items())[:1])
    result = tensorloupe.survey(base, *others, fragment).to_dict()
    assert relations(result) == ["tuned", "tuned", "merged", "tuned"]
    assert "again" not in result["summary"]


def test_a_head_is_the_same_only_if_it_is_the_embedding():
    (base,) = models()
    table, own = np.random.default_rng(0).normal(size=(2, 30, 40)).astype("f4")
    base["embed_tokens.weight"] = table
    twice, apart = ({**base, "lm_head.weight": head} for head in (table.copy(), own))
    grown = {**base, "embed_tokens.weight": np.vstack([table, own])}
    found = relations(tensorloupe.survey(base, twice, apart, grown).to_dict())
    assert found == ["same", "tuned", "tuned"]
    assert relations(tensorloupe.survey(twice, base).to_dict()) == ["same"]


def test_dare_of_fine_tunes_that_are_alike_is_a_merge():
    random = np.random.default_rng(0)
    parents = random.normal(size=(2, 4, 40, 40)) + random.normal(size=(4, 40, 40))
    dare = (parents * (random.random(parents.shape) < 0.5)).sum(0)
    (recipe,) = tensorloupe.survey(*models(dare, *parents)).to_dict()["recipes"]
    assert (recipe["model"], recipe["linear"]) == (1, False)
