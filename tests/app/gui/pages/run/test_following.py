"""A run that is still being read or written."""

import shutil
import threading

import numpy as np
import pytest

from tensorloupe.history import feed
from tensorloupe.history import run as running
from tensorloupe_app.gui.sheets import timeline
from tests.app.gui.driving import (
    PATIENCE,
    chosen,
    normal,
)
from tests.app.gui.pages.run.runs import NAMES, curves_of, drawn, look_again, step_of, weights_at


def test_it_follows_a_job_that_writes_rewrites_and_deletes(user, run, write):
    page, name = user.open(run, select=NAMES[1]), NAMES[1]
    write(600, {**weights_at(600), "a.new": normal(3)})
    look_again(user, page, lambda: step_of(page) == 600 and page.session.state == "complete")
    assert "a.new" in page.session.sheet.names and chosen(page) == name
    np.testing.assert_array_equal(drawn(page), weights_at(600)[name])

    user.press("Alt+Home")
    write(700)
    look_again(user, page, lambda: len(page.session.cursor.timeline.steps) == 7)
    assert step_of(page) == 100
    other = {**weights_at(100), name: normal(4, 5)}
    write(100, other)
    look_again(user, page, lambda: page.session.sheet.arrays[page.session.row].shape == (4, 5))
    np.testing.assert_array_equal(drawn(page), other[name])

    look_again(user, page, lambda: page.session.sheet.figure("count")[page.session.row] == 20)
    shutil.rmtree(run / "checkpoint-100")
    look_again(user, page, lambda: page.session.cursor.timeline.steps[0].source is None)
    assert page.tensor.view.message and not page.trouble
    assert curves_of(page)[name][0] == pytest.approx(np.linalg.norm(other[name]))


def test_it_fills_step_by_step_and_resumes_after_a_cancel(user, run, monkeypatch):
    measure, calls, gate = running.measure_step, [], threading.Event()

    def held(*arguments):
        calls.append(None)
        assert len(calls) != 3 or gate.wait(PATIENCE)
        return measure(*arguments)

    monkeypatch.setattr(running, "measure_step", held)
    monkeypatch.setattr(feed, "_LEAST_PAUSE", 0)
    monkeypatch.setattr(feed, "_WORK_PER_ASSEMBLY", 0)
    page = user.workspace.opener.open_run([str(run)])
    shown, expected = page.overview.map, [0, 0, *[timeline.PENDING] * 3]
    try:
        user.until(lambda: shown.shading and shown.shading.marks[1].tolist() == expected)
        assert page.summary.startswith("2 of 5 steps")
        user.press("Ctrl+.", wait=False)
    finally:
        gate.set()
    user.settle()
    assert "cancelled" in page.trouble and page.session.cursor.timeline.steps[-1].pending
    user.click(page.remedy)
    assert not page.trouble and not shown.shading.marks[1].any()
