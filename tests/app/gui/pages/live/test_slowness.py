"""A machine on which a refresh takes longer than the time from one to the next."""

import time

import pytest
from PySide6.QtCore import QTimer

from tensorloupe_app.gui.requests.curves import Trace
from tensorloupe_app.gui.requests.flow import TraceFlow
from tensorloupe_app.gui.requests.worker import Worker
from tensorloupe_app.gui.shell import application
from tests.app.gui.driving import PATIENCE
from tests.app.gui.pages.live.program import NAMES, WEIGHT, latest


@pytest.fixture
def going(user, program):
    """A program that never stops stepping."""
    timer = QTimer(interval=30)
    timer.timeout.connect(program.step)
    timer.start()
    yield program
    timer.stop()


def test_the_wait_for_a_screenshot_ends(user, going, monkeypatch):
    def run_slowly(worker, number, request, job, run=Worker._run):
        time.sleep((0.09, 0.14, 0.23)[number % 3])
        run(worker, number, request, job)

    monkeypatch.setattr(Worker, "_run", run_slowly)
    window = user.window
    page = window.workspace.open([going.source], WEIGHT)
    user.until(lambda: page.curves.curves.traces)
    giving_up = QTimer(singleShot=True, interval=PATIENCE * 1000)
    giving_up.timeout.connect(window.hide)
    giving_up.start()
    application.wait(window, until_settled=True)
    assert giving_up.isActive()
    assert sorted(page.session.sheet.names) == sorted(NAMES)
    assert page.curves.curves.traces.timeline is page.session.cursor.timeline
    shown = latest(page)
    user.until(lambda: latest(page) > shown)


@pytest.mark.parametrize("kind", [Trace, TraceFlow])
def test_a_chart_that_takes_longer_than_a_step_is_still_drawn(user, going, monkeypatch, kind):
    page = user.open(going.source)
    if kind is TraceFlow:
        user.click_tab(page.lists, "Gradient flow")

    def run_until_overtaken(request, job, run=kind.run):
        begun, deadline = latest(page), time.monotonic() + PATIENCE
        while latest(page) < begun + 3 and time.monotonic() < deadline:
            time.sleep(0.005)
            job.check()
        return run(request, job)

    def drawn():
        if kind is TraceFlow:
            return page.flow.flow.numbers[-1]
        return page.curves.curves.traces.timeline.steps[-1].number

    before = latest(page)
    monkeypatch.setattr(kind, "run", run_until_overtaken)
    user.until(lambda: drawn() > before + 3)
