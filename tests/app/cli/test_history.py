import json
from types import SimpleNamespace

import numpy as np
import pytest

from tensorloupe_app.cli import history


@pytest.fixture
def step(save, weights):
    def write(number, broken=False):
        tensors = {name: w * (1 + number / 1000) for name, w in weights.items()}
        tensors["embed"] = weights["embed"]
        if broken:
            tensors["layers.2.weight"][3, 4] = np.nan
        return save(tensors, f"step_{number}")

    return write


@pytest.fixture
def folder(step, tmp_path):
    for number in (5, 10, 100):
        step(number, broken=number == 100)
    return tmp_path


def test_json_has_a_figure_for_each_step(cli, folder, weights):
    outcome = cli("history", folder, "--json", "--filter", "layers.2.*")
    document = outcome.document
    assert outcome.status == 0 and document["steps"] == [5, 10, 100]
    assert set(document["tensors"]) == {"layers.2.bias", "layers.2.weight"}
    bias = document["tensors"]["layers.2.bias"]
    norm = np.linalg.norm(weights["layers.2.bias"])
    assert bias["l2_norm"] == pytest.approx([norm * 1.005, norm * 1.01, norm * 1.1])
    assert json.dumps(bias["changed_count"]) == "[null, 8, 8]"
    (finding,) = document["findings"]
    assert (finding["kind"], finding["step"], finding["index"]) == ("nan", 100, [3, 4])


def test_text_ends_on_the_story(cli, folder):
    (folder / "train.log").write_text("loss: nan")
    outcome = cli("history", *sorted(folder.iterdir()))
    assert "Left out" in outcome.out
    assert outcome.row("embed")[-1] == "frozen"
    assert outcome.row("step_100.safetensors")[:2] == ["100", "4"]
    assert outcome.out.splitlines()[-1] == (
        "From step 5 to 100, embed never changed; then layers.2.weight turned NaN at step 100. "
        "The last checkpoint before the trouble is step_10.safetensors."
    )


def test_a_damaged_step_is_trouble_and_the_rest_is_printed(cli, folder, step):
    path = step(7)
    path.write_bytes(path.read_bytes()[:-200])
    status, out, err = cli("history", folder)
    assert status == 2 and "turned NaN at step 100" in out and "step_7.safetensors" in err


def test_a_part_of_a_step_is_not_given_as_the_models_norm(cli, folder, step):
    path = step(7)
    path.write_bytes(path.read_bytes()[:-8])
    assert cli("history", folder).row("step_7.safetensors")[:5] == ["7", "3", "–", "–", "–"]


def test_nothing_readable_and_a_filter_that_matches_nothing_are_trouble(cli, folder):
    status, _, err = cli("history", folder, "--filter", "nope")
    assert status == 2 and "matches 'nope'" in err
    status, out, err = cli("history", folder / "a_1.pt", folder / "a_2.pt")
    assert status == 2 and "does not exist" in err and "nothing exploded" not in out


def test_following_waits_for_steps_and_prints_each_once(cli, tmp_path, step, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    turns = iter([lambda: step(1), lambda: step(2), lambda: None, lambda: step(3, True), interrupt])
    monkeypatch.setattr(history, "time", SimpleNamespace(sleep=lambda _: next(turns)()))
    outcome = cli("history", tmp_path, "--follow")
    assert outcome.status == 130 and "Waiting" in outcome.err
    assert [outcome.row(f"step_{n}.safetensors")[0] for n in (1, 2, 3)] == ["1", "2", "3"]
    assert outcome.out.count("From step") == 2 and outcome.out.count("critical") == 1


def test_following_tells_of_a_deleted_step_once(cli, tmp_path, step, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    first, _ = step(1), step(2)
    turns = iter([first.unlink, lambda: step(3), interrupt])
    monkeypatch.setattr(history, "time", SimpleNamespace(sleep=lambda _: next(turns)()))
    outcome = cli("history", tmp_path, "--follow")
    assert outcome.out.count("step_1.safetensors has been deleted") == 1
    assert outcome.out.splitlines()[-1].startswith("From step 1 to 3")


def test_a_tensor_that_turned_nan_is_listed_with_its_last_good_norm(cli, tmp_path):
    for step, values in enumerate([[3.0, 4], [6.0, 8], [1, np.nan]]):
        np.savez(tmp_path / f"step_{step}.npz", w=np.array(values))
    assert cli("history", tmp_path).row("w")[:2] == ["5.000", "10.00"]
