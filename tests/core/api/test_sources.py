import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe import Error
from tests.oracle import weights

TENSORS = {"model.w": weights((4, 6)), "ema.w": weights((4, 6)), "model2.w": weights(2)}
MANUAL = Path(__file__).parents[3] / "docs" / "reference" / "python.md"


@pytest.fixture
def path(tmp_path):
    save_file(TENSORS, tmp_path / "model.safetensors", {"step": "7"})
    return tmp_path / "model.safetensors"


def test_an_open_file_is_a_mapping_of_tensors_until_it_is_closed(path):
    with tensorloupe.open(path) as snapshot:
        assert isinstance(snapshot, Mapping)
        assert dict(snapshot) == TENSORS
        assert (snapshot.metadata["step"], snapshot.damage) == ("7", ())
        assert ("w" in snapshot, snapshot.get("w")) == (False, None)
        tensor = snapshot["model.w"]
    with pytest.raises(Error, match="has been closed"):
        tensor.numpy()


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(Error, match=r"no tensor named 'emma\.w'\. Did you mean 'ema\.w'\?$"):
        tensorloupe.open(TENSORS)["emma.w"]


def test_a_job_leaves_the_callers_snapshot_open(path):
    with tensorloupe.open(path) as snapshot:
        assert len(tensorloupe.scan(snapshot).to_dict()["tensors"]) == 3
        assert tensorloupe.compare(snapshot, TENSORS).verdict == "identical"
        assert snapshot["ema.w"] == TENSORS["ema.w"]


def test_a_prefix_takes_one_subtree_and_is_dropped(path):
    for prefix in "model", "model.", "model.w":
        assert list(tensorloupe.open(f"{path}::{prefix}")) == ["w"]
    assert tensorloupe.compare(f"{path}::model", f"{path}::ema").verdict == "identical"
    with pytest.raises(Error, match=r"no tensors under 'mod'; it has: .*model2"):
        tensorloupe.open(f"{path}::mod")


@pytest.mark.skipif(sys.platform == "win32", reason="no colons in names")
def test_a_files_own_name_may_hold_two_colons(path):
    renamed = path.rename(path.with_name("a::b"))
    assert len(tensorloupe.open(renamed)) == 3
    assert list(tensorloupe.open(f"{renamed}::ema")) == ["w"]


def test_a_cut_off_file_is_an_error_for_a_job(path):
    path.write_bytes(path.read_bytes()[:-4])
    for job in tensorloupe.scan, lambda source: tensorloupe.compare(TENSORS, source):
        with pytest.raises(Error, match=r"model\.safetensors"):
            job(path)


def test_a_job_on_a_closed_snapshot_is_an_error_and_no_verdict(path):
    snapshot = tensorloupe.open(path)
    snapshot.close()
    for job in tensorloupe.scan, lambda source: tensorloupe.compare(TENSORS, source):
        with pytest.raises(Error, match="has been closed"):
            job(snapshot)


def test_nested_keys_and_positions_are_joined_with_dots():
    layer = torch.nn.Linear(2, 3)
    snapshot = tensorloupe.open({"net": layer, "state": {0: [np.ones(1), 0.9]}, "epoch": 3})
    assert list(snapshot) == ["net.weight", "net.bias", "state.0.0"]
    assert snapshot.metadata == {"state.0.1": 0.9, "epoch": 3}
    assert tensorloupe.compare(layer, layer.state_dict()).verdict == "identical"


def test_what_is_no_source_is_an_error(tmp_path):
    circle = {}
    circle["self"] = circle
    twice = {"a.b": np.ones(1), "a": {"b": np.ones(1)}}
    for source in 3, None, "", "a\0b", tmp_path / "gone", circle, twice, {"w": np.array([None])}:
        with pytest.raises(Error):
            tensorloupe.open(source)


def test_opening_imports_no_compiler_framework_or_qt(path):
    script = "import sys, tensorloupe; tensorloupe.open(sys.argv[1])['ema.w'].inspect();"
    script += "print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert not {"numba", "torch", "PySide6"} & set(modules)


def test_the_manual_lists_exactly_the_public_names():
    section = MANUAL.read_text("utf-8").split("\n## ")[0]
    assert sorted(re.findall(r"^\| `(\w+)", section, re.MULTILINE)) == tensorloupe.__all__
    assert all(getattr(tensorloupe, name).__name__ == name for name in tensorloupe.__all__)


def test_the_manuals_examples_give_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = subprocess.run([sys.executable, "-m", "doctest", "-v", MANUAL], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
    assert done.stdout.count(b"Trying:") > 20


def test_a_rule_file_may_lie_under_the_tilde_and_must_be_a_path(path, monkeypatch):
    monkeypatch.setenv("HOME", str(path.parent))
    (path.parent / "rules.toml").write_text('format = 1\nignore = ["model*"]\n')
    pairs = tensorloupe.compare(path, path, rules="~/rules.toml").to_dict()["pairs"]
    assert [pair["a"] for pair in pairs] == ["ema.w"]
    for rules in 3, "a\0b", {"ignore": []}:
        with pytest.raises(Error, match="is not a path"):
            tensorloupe.compare(path, path, rules=rules)
