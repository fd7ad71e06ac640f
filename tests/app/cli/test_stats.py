import json
import pickle

import numpy as np
import pytest

import tensorloupe


def test_json_figures_are_numpys(cli, model, weights):
    document = cli("stats", model, "--json").document
    assert document["schema"] == 1 and len(document["tensors"]) == len(weights)
    for got in document["tensors"]:
        w = weights[got["name"]].astype(np.float64)
        figures = [got[field] for field in ("min", "max", "mean", "std", "l2_norm")]
        assert figures == pytest.approx([w.min(), w.max(), w.mean(), w.std(), np.linalg.norm(w)])


@pytest.mark.parametrize("count", [0, 256, 600])
def test_json_that_is_written_in_pieces_is_one_document(cli, save, count):
    path = save({f"é{n}": np.float32([n, 1]) for n in range(count)})
    assert cli("stats", path, "--json").out == json.dumps(tensorloupe.scan(path).to_dict()) + "\n"


@pytest.mark.parametrize("name", ["w", 'a"\\\x1b\x7f', "é\u202e\x9b", "\udc80"])
def test_json_is_ascii_and_keeps_every_name_and_bit(cli, tmp_path, name):
    values = [5e-324, 1e-7, 1 / 3, -0.0, 1e16, 1.7976931348623157e308, 2**64 - 1]
    tensors = {f"{name}{at}": np.array([value]) for at, value in enumerate(values)}
    (path := tmp_path / "w.pkl").write_bytes(pickle.dumps(tensors))
    outcome = cli("stats", path, "--json")
    assert outcome.out.isascii() and "\x1b" not in outcome.out
    found = {row["name"]: repr(row["max"]) for row in outcome.document["tensors"]}
    assert found == dict(zip(tensors, map(repr, values), strict=True))


def test_text_gives_four_digits_and_integers_in_full(cli, save):
    outcome = cli("stats", save({"w": np.float32([1, 2, 4]), "n": np.int64([2**53 + 1])}))
    assert outcome.row("w") == ["float32", "3", "1.000", "4.000", "2.333", "1.247", "4.583"]
    assert outcome.row("n")[2] == "9,007,199,254,740,993"


def test_a_nan_fails_check_but_not_stats_and_both_locate_it(cli, save, weights):
    weights["embed"][7, 3] = np.nan
    path = save(weights)
    stats, check = cli("stats", path), cli("check", path)
    assert (stats.status, check.status) == (0, 1)
    assert "embed holds 1 NaN value, at [7, 3]" in stats.out
    assert check.out.startswith("critical  embed holds 1 NaN value, at [7, 3]")
    (finding,) = cli("check", path, "--json").document["findings"]
    assert (finding["kind"], finding["tensors"], finding["index"]) == ("nan", ["embed"], [7, 3])
    assert cli("check", path, "--filter", "layers.*").status == 0


def test_check_says_how_much_it_read(cli, model):
    assert cli("check", model) == (0, "Checked 536 values in 4 tensors: no findings.\n", "")


def test_a_clean_check_says_what_it_could_not_judge(cli, save, model):
    path = save({"arr_0": np.zeros((8, 8), np.float32)}, "nameless.safetensors")
    status, out, _ = cli("check", path)
    assert status == 0 and out.startswith("unjudged  Zeros, spread and duplicates are not judged")
    assert out.endswith("no findings, but not everything could be judged.\n")
    for command in "check", "stats":
        (unjudged,) = cli(command, path, "--json").document["unjudged"]
        assert (unjudged["reason"], unjudged["tensors"]) == ("purpose", ["arr_0"])
    (unjudged,) = cli("check", model, "--filter", "layers.*", "--json").document["unjudged"]
    assert unjudged["reason"] == "filter"


def test_a_masks_negative_infinity_passes_check(cli, save):
    status, out, _ = cli("check", save({"mask": np.float32([0, -np.inf])}))
    assert status == 0 and out.startswith("info")


def test_scalars_empty_tensors_and_strings_get_rows(cli, tmp_path):
    np.savez(tmp_path / "odd.npz", step=np.int64(3), none=np.zeros((0, 2)), words=np.array(["a"]))
    outcome = cli("stats", tmp_path / "odd.npz")
    assert outcome.row("step")[:3] == ["int64", "scalar", "3"]
    assert outcome.row("none")[-5:] == outcome.row("words")[-5:] == ["–"] * 5


@pytest.mark.parametrize("command", ["stats", "check"])
def test_thresholds_are_set_and_kinds_ignored_and_the_last_line_says_so(cli, save, command):
    path = save({"a": np.float32([1, 500]), "b": np.float32([np.nan])})
    outcome = cli(command, path, "--threshold", "extreme=1e2", "--ignore", "nan")
    assert outcome.status == 0 and "a reaches 500.0 at [1], beyond ±100." in outcome.out
    assert outcome.out.endswith("1 finding (1 warning). Ignoring nan. With extreme=100.\n")


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--ignore", "nans", "'nans' is not a kind"),
        ("--threshold", "size=1", "'size' is not a threshold"),
        ("--threshold", "extreme", "must be a number"),
    ],
)
def test_an_unknown_kind_or_threshold_is_trouble(cli, model, option, value, words):
    status, out, err = cli("check", model, option, value)
    assert (status, out) == (2, "") and words in err
