"""`diff` of two traces: what it prints and writes, and how it exits."""

import numpy as np
import pytest

import tensorloupe

NAMES = "first", "<b>second", "third"


@pytest.fixture
def values():
    return list(np.random.default_rng(0).normal(size=(3, 6, 32)).astype(np.float32))


@pytest.fixture
def recorded(tmp_path, values):
    def record(name, factors=(1, 1, 1)):
        with tensorloupe.trace(None, tmp_path / name) as trace:
            for module, each, factor in zip(NAMES, values, factors, strict=True):
                trace.add(module, each * np.float32(factor))
        return tmp_path / name

    return record


def test_a_divergence_is_named_and_exits_1(cli, recorded, tmp_path):
    outcome = cli("diff", recorded("a"), recorded("b", (1, 3, 3)), "--html", tmp_path / "r.html")
    assert outcome.status == 1
    assert "They agree until <b>second." in outcome.out
    assert "B is A times 3.000" in outcome.out
    assert "--json lists all" not in outcome.out
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "They agree until &lt;b&gt;second." in page
    assert "<b>second" not in page
    found = cli("diff", tmp_path / "a", tmp_path / "b", "--json").document["divergence"]
    assert (found["a"], found["pass"], found["error"]) == (NAMES[1], 0, pytest.approx(2))


def test_rounding_passes_unless_it_is_forbidden(cli, recorded):
    a, b = recorded("a"), recorded("b", (1 + 1e-6,) * 3)
    options = [], ["--strict"], ["--max-error", "1e-8"], ["--max-error", "1e-4"]
    assert [cli("diff", a, b, *each).status for each in options] == [0, 1, 1, 0]


def test_a_tolerance_is_refused(cli, recorded):
    outcome = cli("diff", recorded("a"), recorded("b"), "--atol", "1")
    assert (outcome.status, "worked out" in outcome.err) == (2, True)


def test_a_trace_is_not_compared_with_weights(cli, recorded, model):
    outcome = cli("diff", recorded("a"), model)
    assert (outcome.status, "holds a model's weights" in outcome.err) == (2, True)


def test_a_cut_off_trace_is_not_equivalent(cli, recorded):
    a, b = recorded("a"), recorded("b")
    b.write_bytes(b.read_bytes()[:-100])
    outcome = cli("diff", a, b)
    assert (outcome.status, "cut off" in outcome.err) == (2, True)


def test_folders_of_arrays_are_compared_as_runs(cli, recorded, values, tmp_path):
    for folder, factor in (("x", 1), ("y", 2)):
        (tmp_path / folder).mkdir()
        for n, each in zip((2, 9, 10), values, strict=True):
            np.save(tmp_path / folder / f"{folder}_{n}.npy", (each * (factor if n > 2 else 1)).T)
    assert cli("diff", recorded("a"), tmp_path / "x").status == 0
    document = cli("diff", tmp_path / "x", tmp_path / "y", "--as-traces", "--json").document
    assert (document["divergence"]["a"], document["divergence"]["b"]) == ("x_9", "y_9")
