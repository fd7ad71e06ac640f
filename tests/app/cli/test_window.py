from pathlib import Path

import numpy as np
import pytest

from tensorloupe import Error
from tensorloupe_app.display import NoWindow


@pytest.fixture
def window(monkeypatch):
    """Stands in for the window, and gives the list of requests for it."""

    def install(error=None):
        requests = []

        def show(*request):
            requests.append(request)
            if error:
                raise error

        monkeypatch.setattr("tensorloupe_app.cli.window.show_window", show)
        return requests

    return install


def test_arguments_reach_the_window(cli, window, tmp_path, monkeypatch):
    requests = window()
    monkeypatch.chdir(tmp_path)
    Path("stat").mkdir()
    for line in ("", "lost.pt", "stat", "--select w a.pt b.pt --screenshot out.png"):
        assert cli(*line.split()) == (0, "", "")
    assert requests == [
        ([], None, None),
        (["lost.pt"], None, None),
        (["stat"], None, None),
        (["a.pt", "b.pt"], "w", Path("out.png")),
    ]


def test_a_screenshots_trouble_is_the_commands(cli, window):
    window(Error("a.pt is empty."))
    assert cli("a.pt", "--screenshot", "out.png") == (2, "", "tensorloupe: a.pt is empty.\n")


def test_without_a_window_the_same_request_is_printed(cli, window, model, save, weights):
    other = save({**weights, "embed": np.ones((50, 8), np.float32)}, "other")
    window(NoWindow("No display."))
    for asked, same in [
        ([model], ["stats", model]),
        (["lost.pt"], ["stats", "lost.pt"]),
        ([model, "--select", "embed"], ["show", model, "embed"]),
        ([model, other], ["diff", model, other]),
        ([model, other, "--select", "embed"], ["diff", model, other, "--filter", "embed"]),
    ]:
        status, out, err = cli(*same)
        assert cli(*asked) == (status, out, f"tensorloupe: No display.\n{err}")
    assert "tensorloupe ls SOURCE" in cli().out


def test_a_picture_that_was_not_made_is_trouble(cli, window, model):
    window(NoWindow("No libEGL."))
    status, out, _ = cli(model, "--screenshot", "out.png")
    assert status == 2 and "embed" in out


def test_without_a_window_the_demo_prints_its_history_and_succeeds(cli, window):
    requests = window(NoWindow("No display."))
    status, out, _ = cli("demo")
    assert status == 0 and "began to explode at step 220" in out
    assert not any(Path(source).exists() for source in requests[0][0])


def test_without_a_window_a_run_prints_its_history(cli, window, tmp_path):
    window(NoWindow("No display."))
    steps = [tmp_path / f"step_{step}.npz" for step in (1, 2, 3)]
    for at, path in enumerate(steps):
        np.savez(path, w=np.full(4, at + 1.0))
    for sources in ([tmp_path], steps):
        assert cli(*sources)[:2] == cli("history", *sources)[:2]


def test_without_a_window_several_models_print_their_survey(cli, window, tmp_path):
    window(NoWindow("No display."))
    models = [tmp_path / f"{name}.npz" for name in ("base", "chat", "code")]
    for at, path in enumerate(models):
        np.savez(path, w=np.arange(4.0) + at / 100)
    assert cli(*models)[:2] == cli("survey", *models)[:2]
