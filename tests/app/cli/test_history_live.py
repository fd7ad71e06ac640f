import json
import os
from contextlib import closing

import numpy as np
import pytest

from tensorloupe import Inspector
from tensorloupe.api.feeds import feed_of
from tensorloupe.engine.job import Job
from tensorloupe.report.text.history_steps import step_lines
from tensorloupe.report.text.page import Page
from tensorloupe_app.cli import window
from tensorloupe_app.display import NoWindow
from tests.series import Session, alert_of, healthy
from tests.watched import Program


@pytest.fixture
def recording(tmp_path):
    rows = healthy(range(500))
    rows["sampled"][:, 2], rows["nan_count"][334:, 0] = 10, 1
    headline = "m produced the first NaN, in step ", 333
    alert = alert_of("nan", "critical", "activations/m", 333, *headline, detail=". Look there.")
    return Session(tmp_path / "run.loupe").add(rows, alert).close().recorder.path


def test_text_marks_estimates_and_shows_the_steps_that_matter(cli, recording):
    outcome = cli("history", recording)
    assert outcome.status == 0 and len(outcome.out.splitlines()) < 35
    assert outcome.row("activations/m")[0].startswith("≈") and outcome.row("w")[0] == "1.000"
    assert (outcome.row("333")[-2], outcome.row("334")[-2]) == ("0", "1")
    assert outcome.out.splitlines()[-1] == (
        "From step 0 to 499, m produced the first NaN, in step 333; then w turned NaN at step 334."
    )


def test_json_has_every_step_and_names_the_estimates(cli, recording):
    document = cli("history", recording, "--json", "--filter", "m").document
    assert document["steps"] == list(range(500))
    assert list(document["tensors"]) == document["estimated"] == ["activations/m"]
    assert [finding["step"] for finding in document["findings"]] == [333]


def test_what_cannot_be_done_with_a_recording_is_said(cli, recording):
    for arguments, words in (
        (("stats", recording), "tensorloupe history"),
        (("diff", recording, recording), "tensorloupe history"),
        (("history", recording, recording), "give it alone"),
        (("history", recording, "--filter", "nothing"), "matches 'nothing'"),
        (("history", recording.with_stem("other")), "does not exist"),
        (("history", "live:nobody"), "No process named"),
    ):
        outcome = cli(*arguments)
        assert outcome.status == 2 and words in outcome.err


def test_a_recording_that_is_cut_off_is_trouble(cli, recording):
    os.truncate(recording, recording.stat().st_size - 4096)
    outcome = cli("history", recording)
    assert outcome.status == 2 and "cut off" in outcome.err


def test_a_process_tells_its_history_whole_or_in_part(cli):
    with Inspector().start(name="told") as inspector:
        for step in range(3):
            inspector.inspect_gradients(inspector.inspect_tensor([step], "x"), np.ones(1))
        whole, part = (cli("history", f"live:told{p}", "--json") for p in ("", "/gradients"))
    assert whole.document["tensors"]["x"]["mean"] == [0, 1, 2]
    assert list(part.document["tensors"]) == ["gradients/x"]


def test_following_a_process_ends_with_it(spawn):
    with closing(Program()) as program:
        program.run("import tensorloupe; i = tensorloupe.Inspector().start(name='followed')")
        program.run("i.inspect_tensor([1.0], 'x')")
        follower = spawn("history", "live:followed", "--follow", "--json")
        assert json.loads(follower.stdout.readline())["steps"] == [0]
        program.run("i.inspect_tensor([float('nan')], 'x')")
        while not (findings := json.loads(follower.stdout.readline())["findings"]):
            pass
        assert (findings[0]["kind"], findings[0]["step"]) == ("nan", 1)
    assert follower.wait(30) == 0 and b"has ended" in follower.stderr.read()


def test_without_a_window_a_recording_is_printed(cli, recording, monkeypatch):
    def refuse(*_, **__):
        raise NoWindow("There is no display.")

    monkeypatch.setattr(window, "show_window", refuse)
    assert cli(recording).out == cli("history", recording).out


@pytest.mark.parametrize("width", [None, 40, 20])
def test_a_followed_step_is_printed_as_in_the_table(recording, width):
    with closing(feed_of([str(recording)])) as feed:
        history = feed.measure(Job())
    whole = list(step_lines(history, [5], Page(width)))
    row = list(step_lines(history, [5], Page(width), continued=True))
    assert set(row) < set(whole) and "Step" not in "".join(row)
    assert len(" ".join(row).split()) >= 3
