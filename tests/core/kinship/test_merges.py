"""Recipes of mergekit's own merges, and none where there is no merge."""

from pathlib import Path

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
