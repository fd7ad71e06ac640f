import json

import numpy as np
import pytest


def test_identical_sources_get_no_table(cli, model):
    status, out, _ = cli("diff", model, model, "--strict")
    assert status == 0 and out.endswith("Identical: 4 identical.\n") and "embed" not in out


def test_one_changed_bit_is_located_with_both_values(cli, save, weights):
    weights["embed"][7, 3] = 1
    a = save(weights, "a")
    weights["embed"][7, 3] = np.nextafter(np.float32(1), np.float32(2))
    status, out, _ = cli("diff", a, save(weights, "b"))
    assert status == 1
    assert "1 value changed at [7, 3]: 1.0 → 1.0000001\nand 3 identical pairs\n" in out
    assert out.splitlines()[-1].startswith("Different: 1 changed, 3 identical.")


def test_a_changed_scalar_shows_both_values(cli, save):
    a, b = (save({"step": np.array(step)}, str(step)) for step in (100, 200))
    assert "1 value changed: 100 → 200" in cli("diff", a, b).out


def test_a_cast_passes_unless_strict(cli, model, save, weights):
    half = save({name: w.astype(np.float16) for name, w in weights.items()}, "half")
    outcome = cli("diff", model, half)
    assert outcome.status == 0
    assert outcome.row("embed")[:4] == ["rounding", "float32", "→", "float16"]
    assert cli("diff", model, half, "--strict").status == 1


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ("", "different"),
        ("--atol 2e-3", "equivalent"),
        ("--atol 5e-4", "different"),
        ("--rtol 2e-4", "equivalent"),
        ("--outliers 0.1", "equivalent"),
        ("--outliers 0.05", "different"),
        ("--tolerance approximate", "equivalent"),
        ("--tolerance close", "different"),
    ],
)
def test_a_tolerance_decides_the_verdict(cli, save, flags, verdict):
    a, b = save({"w": np.full(10, 10.0)}, "a"), save({"w": np.r_[10.001, [10.0] * 9]}, "b")
    outcome = cli("diff", a, b, "--json", *flags.split())
    assert (outcome.document["verdict"], outcome.status) == (verdict, int(verdict == "different"))


def test_the_first_value_beyond_the_tolerance_is_located(cli, save):
    a, b = save({"w": np.zeros(3)}, "a"), save({"w": np.array([0.1, 2, 3])}, "b")
    out = cli("diff", a, b, "--atol", 1).out
    assert "2 values beyond the tolerance, the first at [1]: 0.0 → 2.0" in out


@pytest.mark.parametrize(
    "flags",
    ["--atol -1", "--rtol nan", "--outliers 5", "--tolerance near", "--tolerance close --atol 0"],
)
def test_a_senseless_tolerance_is_trouble(cli, model, flags):
    status, out, err = cli("diff", model, model, *flags.split())
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_unpaired_and_reshaped_tensors_are_listed(cli, save):
    a = save({"w": np.ones(2), "old": np.ones(3)}, "a")
    b = save({"w": np.ones(4), "new": np.ones(5)}, "b")
    outcome = cli("diff", a, b)
    assert outcome.status == 1 and outcome.row("w") == ["incomparable"]
    assert (outcome.row("old"), outcome.row("new")) == (["float64", "3"], ["float64", "5"])
    assert "Its shape is 2 in A and 4 in B." in outcome.out
    assert cli("diff", a, b, "--filter", "new", "--json").document["only_b"] == ["new"]


def test_two_subtrees_of_one_file_compare(cli, save):
    path = save({"model.w": np.array([3.0, 4.0]), "ema.w": np.array([3.0, 5.0])})
    (pair,) = cli("diff", f"{path}::model", f"{path}::ema", "--json").document["pairs"]
    assert (pair["a"], pair["max_abs"], pair["rel_l2"]) == ("w", 1, pytest.approx(0.2))


def test_metadata_that_both_sides_have_is_listed_where_it_changed(cli, save, weights, tmp_path):
    configs = {
        "a": {"pad_token_id": 0, "same": 1, "own": 1, "ids": [0]},
        "b": {"pad_token_id": 2, "same": 1.0, "ids": list(range(1000))},
    }
    for side, config in configs.items():
        (tmp_path / side).mkdir()
        save(weights, f"{side}/model")
        (tmp_path / side / "config.json").write_text(json.dumps(config))
    outcome = cli("diff", tmp_path / "a", tmp_path / "b")
    assert outcome.status == 0 and outcome.row("config.pad_token_id") == ["0", "2"]
    assert outcome.row("config.ids")[-1].endswith("...")
    assert "config.same" not in outcome.out and "config.own" not in outcome.out
