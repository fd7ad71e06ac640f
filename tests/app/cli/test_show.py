import numpy as np
import pytest

from tensorloupe import TensorInspection


def printed_values(out):
    lines = (line.partition("]")[2] for line in out.splitlines() if line.startswith("["))
    return np.float32(" ".join(lines).split())


def test_only_figures_from_a_sample_are_marked(cli, save):
    path = save({"large": np.ones(100_000, np.float32), "small": np.ones(100, np.float32)})
    assert cli("show", path, "large").row("Mean") == ["≈", "1.000"]
    assert "≈" not in cli("show", path, "small").out + cli("show", path, "large", "--full").out


@pytest.mark.parametrize(
    ("typed", "key"),
    [("0:2, ::-1", np.s_[0:2, ::-1]), ("-2:", np.s_[-2:]), ("[3, 4]", np.s_[3, 4])],
)
def test_a_slice_is_numpys(cli, model, weights, typed, key):
    out = cli("show", model, "embed", "--slice", typed).out
    np.testing.assert_array_equal(printed_values(out), weights["embed"][key].ravel())


def test_full_prints_every_value_exactly(cli, save):
    values = np.random.default_rng(0).normal(size=(3, 7, 1001)).astype(np.float32)
    values[2, 5, 1000] = np.nan
    path = save({"w": values})
    outcome = cli("show", path, "w", "--full")
    np.testing.assert_array_equal(printed_values(outcome.out), values.ravel())
    assert " ".join(outcome.row("NaN")) == "1, the first at [2, 5, 1000]"
    assert np.float32(outcome.row("[1, 2, 0]")[0]) == values[1, 2, 0]

    document = cli("show", path, "w", "--full", "--json").document
    assert document["values"] == [
        v if v == v else {"float": "nan"} for v in values.ravel().tolist()
    ]
    assert document["mean"] == pytest.approx(np.nanmean(values, dtype=np.float64))


def test_json_reads_back_as_an_inspection(cli, model, weights):
    seen = TensorInspection.from_dict(cli("show", model, "embed", "--json").document)
    assert (seen.shape, seen.maximum) == ((50, 8), weights["embed"].max())


@pytest.mark.parametrize("flags", [[], ["--full"], ["--json"], ["--full", "--json"]])
def test_strings_complex_values_and_empty_tensors_are_shown(cli, tmp_path, flags):
    path = tmp_path / "odd.npz"
    np.savez(path, words=np.array(["red\x1b[31m"]), z=np.array([3 + 4j]), none=np.zeros((0, 2)))
    for name, expected in (("words", "red\\"), ("z", "4"), ("none", "float64")):
        status, out, _ = cli("show", path, name, *flags)
        assert status == 0 and expected in out and "\x1b" not in out


def test_a_wrong_name_or_slice_says_what_is_wrong(cli, model):
    assert "Did you mean 'embed'?" in cli("show", model, "embd").err
    status, out, err = cli("show", model, "embed", "--slice", "50")
    assert (status, out) == (2, "") and "out of range for axis 0 of size 50" in err


@pytest.mark.parametrize("flags", [(), ("--full",)])
def test_the_analysis_is_of_the_slice(cli, save, flags):
    values = np.random.default_rng(0).standard_normal((30, 8), np.float32)
    values[12, 3] = 70
    arguments = "show", save({"w": values}), "w", "--slice", "10:", "--analyze", *flags
    analysis = cli(*arguments, "--json").document["analysis"]
    wanted = np.linalg.svd(values[10:].astype(float), compute_uv=False)
    assert analysis["spectrum"]["singular_values"] == pytest.approx(wanted)
    assert analysis["distribution"]["outliers"] == [{"index": [2, 3], "value": 70}]
    assert analysis["gradient_stability"] is None
    shown = cli(*arguments)
    assert shown.row("  spectral norm") == [f"{wanted[0]:.2f}"]
    assert shown.row("    [2, 3]") == ["70.00"]
    assert "≈" not in shown.out


def test_the_figures_beside_an_analysis_are_exact(cli, save):
    values = np.zeros(200_000, np.float16)
    values[123_457] = 9
    shown = cli("show", save({"w": values}), "w", "--analyze")
    assert shown.row("Max") == ["9.0", "at", "[123457]"]
    assert "and 199,984 more values" in shown.out and "≈" not in shown.out


def test_the_analysis_marks_estimates_and_says_what_is_missing(cli, save, monkeypatch):
    monkeypatch.setattr("tensorloupe.measure.analysis.census.KEPT_VALUES", 1000)
    shown = cli("show", save({"w": np.arange(100_000.0)}), "w", "--analyze")
    assert shown.row("  median")[0] == "≈"
    assert shown.row("  excess kurtosis") == ["-1.200"]
    assert "Only a matrix has a spectrum." in shown.out


def test_the_json_beside_an_analysis_is_that_of_stats(cli, save):
    values = np.zeros(200_000, np.float16)
    values[123_457] = 9
    path = save({"w": values})
    document = cli("show", path, "w", "--analyze", "--json").document
    (exact,) = cli("stats", path, "--json").document["tensors"]
    assert document.pop("analysis") and document == {"schema": 1, **exact, "findings": []}
    assert document["max"] == 9
