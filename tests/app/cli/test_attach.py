import os
import socket
from contextlib import closing

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from tensorloupe import Inspector
from tensorloupe.live.process import gate
from tensorloupe.live.wire import moments, sources
from tensorloupe.live.wire.reads import Reading
from tensorloupe.live.wire.registry import processes
from tensorloupe_app.cli import window
from tests.watched import Trainer


@pytest.fixture(autouse=True)
def _registry(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORLOUPE_LIVE_DIR", str(tmp_path / "registry"))
    monkeypatch.setattr(sources, "_introduced", {})


@pytest.fixture
def running(weights):
    with Inspector().start(name="run") as inspector:
        for name, values in weights.items():
            inspector.inspect_gradients(inspector.inspect_tensor(values, name), values / 100)
        yield inspector


@pytest.fixture
def shown(monkeypatch):
    """The sources of each window that was asked for."""
    asked = []
    monkeypatch.setattr(window, "show_window", lambda sources, *_, **__: asked.append(sources))
    return asked


@pytest.mark.usefixtures("running")
def test_every_command_says_of_a_process_what_it_says_of_its_checkpoint(cli, model, tmp_path):
    def unordered(outcome):
        document = outcome.document
        document.get("tensors", []).sort(key=lambda tensor: tensor["name"])
        return outcome.status, document

    for command, *more in ["ls"], ["stats"], ["check"], ["show", "embed", "--full"]:
        live, saved = (cli(command, source, *more, "--json") for source in ("live:run", model))
        assert unordered(live) == unordered(saved)
    outcome = cli("diff", "live:run", model, "--json")
    assert (outcome.status, outcome.document["verdict"]) == (0, "identical")
    assert cli("export", "live:run/gradients::layers", tmp_path / "g.safetensors").status == 0
    gradient = load_file(tmp_path / "g.safetensors")["2.bias"]
    np.testing.assert_array_equal(gradient, load_file(model)["layers.2.bias"] / 100)


@pytest.mark.parametrize("room", [moments.ROOM, 0])
def test_every_command_reads_one_step_of_a_training_process(cli, monkeypatch, room):
    monkeypatch.setattr(moments, "ROOM", room)
    with closing(Trainer(size=1_500_000).train()):
        stats = cli("stats", "live:run", "--json").document
        sampled = cli("show", "live:run", "a", "--json").document
        shown = cli("show", "live:run", "a", "--json", "--full", "--slice", "::999").document
        checked = cli("check", "live:run", "--json").document
        compared = cli("diff", "live:run", "live:run", "--json")
    assert len({tensor[key] for tensor in stats["tensors"] for key in ("min", "max")}) == 1
    assert len(set(shown["values"])) == 1
    assert (compared.status, compared.document["verdict"]) == (0, "identical")
    for document in stats, sampled, shown, checked, compared.document:
        assert "several_steps" not in [finding["kind"] for finding in document["findings"]]


def test_show_says_when_its_values_span_steps(cli, monkeypatch):
    monkeypatch.setattr(gate, "LONGEST_HOLD", 0.3)
    with closing(Trainer(size=1_500_000)) as trainer:
        note = Reading.note
        monkeypatch.setattr(Reading, "note", lambda *told: note(*told) or trainer.step())
        (finding,) = cli("show", "live:run", "a", "--json").document["findings"]
        told = cli("show", "live:run", "a").err
    assert finding["severity"] == "warning"
    assert "come from steps 0 to" in finding["message"] and "come from steps" in told


def test_an_export_of_a_training_process_is_of_one_step(cli, tmp_path):
    trainer = Trainer(size=600_000).train()
    outcome = cli("export", "live:run", tmp_path / "now.safetensors")
    trainer.close()
    (step,) = np.unique(list(load_file(tmp_path / "now.safetensors").values())).astype(int)
    assert outcome.status == 0 and f"of step {step:,} to" in outcome.out
    with safe_open(tmp_path / "now.safetensors", "np") as file:
        assert file.metadata() == {"source": "live:run", "step": str(step)}


@pytest.mark.usefixtures("running")
def test_the_list_gives_all_that_attaching_by_address_needs(cli, shown, model, monkeypatch):
    (found,) = cli("attach", "--list", "--json").document["processes"]
    assert (found["name"], found["state"], found["pid"]) == ("run", "running", os.getpid())
    text = cli("attach", "--list").out
    assert text.startswith("run  running") and found["address"] in text
    assert processes()[0].token_file.read_text().strip() not in text + str(found)

    monkeypatch.setenv("TENSORLOUPE_LIVE_DIR", str(model.parent / "another"))
    given = "--address", found["address"], "--token-file", found["token_file"]
    assert cli("attach", *given).status == 0
    assert shown == [[f"live:run@{socket.gethostname()}"]]
    assert cli("diff", shown[0][0], model, "--strict").status == 0


@pytest.mark.usefixtures("running")
def test_the_only_process_needs_no_name(cli, shown):
    for arguments in [], ["run"], ["live:run"], ["run/gradients"]:
        assert cli("attach", *arguments).status == 0
    assert shown == [["live:run"]] * 3 + [["live:run/gradients"]]


def test_an_empty_list_is_no_trouble(cli):
    assert cli("attach", "--list", "--json").document == {"schema": 1, "processes": []}
    outcome = cli("attach", "--list")
    assert outcome.status == 0 and "tensorloupe.watch" in outcome.out


@pytest.mark.usefixtures("running")
def test_trouble_is_a_sentence_and_opens_no_window(cli, shown, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_FIRST_WORD", 0.1)
    (wrong := tmp_path / "token").write_text("wrong")
    port = processes()[0].port
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for arguments, cause in [
            (["rnu"], "These are: run."),
            (["run", "--list"], "only one of"),
            (["--address", port], "go together"),
            (["--address", "no address", "--token-file", wrong], "through a tunnel"),
            (["--address", 70_000, "--token-file", wrong], "not a port"),
            (["--address", port, "--token-file", tmp_path / "lost"], "lost cannot be read"),
            (["--address", port, "--token-file", wrong], "the token is not its own"),
            (["--address", unused.getsockname()[1], "--token-file", wrong], "Is the tunnel open"),
        ]:
            outcome = cli("attach", *arguments)
            assert outcome.status == 2 and cause in outcome.err, outcome.err
    assert not shown
