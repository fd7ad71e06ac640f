import threading

import pytest

from tensorloupe import Error
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tests.app.gui.driving import PATIENCE, normal


class Held(Request):
    """Waits at its gate, and then gives its answer or raises it."""

    activity = "waiting"

    def __init__(self, answer, *, held=True, background=False):
        self.answer, self.background = answer, background
        self.reached, self.gate = threading.Event(), threading.Event()
        if not held:
            self.gate.set()

    def run(self, job):
        self.reached.set()
        assert self.gate.wait(PATIENCE)
        if self.background:
            job.wait_turn()
        if isinstance(self.answer, Exception):
            raise self.answer
        yield self.answer


@pytest.fixture
def worker():
    worker = Worker()
    worker.endings, worker.heard = [], []
    worker.ended.connect(lambda *ending: worker.endings.append(ending))
    yield worker
    worker.shut_down()


def channel_to(worker):
    channel = Channel(worker, worker)
    channel.answered.connect(worker.heard.append)
    channel.failed.connect(worker.heard.append)
    return channel


def test_a_newer_request_drops_the_stale_answer(qtbot, worker):
    channel, old, new = channel_to(worker), Held("old"), Held("new", held=False)
    channel.send(old)
    assert old.reached.wait(PATIENCE)
    channel.send(new)
    qtbot.waitUntil(lambda: not channel.busy)
    old.gate.set()
    qtbot.waitUntil(lambda: worker.idle)
    assert worker.heard == ["new"]
    assert worker.endings == [(new, "done"), (old, "cancelled")]


def test_every_request_ends_once(qtbot, worker):
    channels = [channel_to(worker) for _ in range(3)]
    requests = [Held(n if n % 4 else Error("No."), held=False) for n in range(60)]
    for at, request in enumerate(requests):
        channels[at % 3].send(request)
    qtbot.waitUntil(lambda: worker.idle)
    assert sorted(requests.index(request) for request, _ in worker.endings) == list(range(60))
    assert sorted(worker.heard) == [57, 58, 59]


def test_background_work_gives_way(qtbot, worker):
    scan, wanted = Held("scan", background=True), Held("wanted")
    channel_to(worker).send(scan)
    channel_to(worker).send(wanted)
    scan.gate.set()
    qtbot.waitUntil(lambda: worker.progress() is not None)
    assert not worker.heard
    wanted.gate.set()
    qtbot.waitUntil(lambda: worker.idle)
    assert worker.heard == ["wanted", "scan"]


def test_a_fault_of_ours_becomes_a_message_and_leaves_its_trace(qtbot, worker):
    with qtbot.captureExceptions() as caught:
        channel_to(worker).send(Held(KeyError("lost"), held=False))
        qtbot.waitUntil(lambda: worker.idle)
    assert [kind for kind, *_ in caught] == [KeyError]
    assert "lost" in str(worker.heard[0])


def test_an_exception_in_a_paint_reaches_the_suite(qtbot, user, monkeypatch):
    page = user.open({"w": normal(3), "z": normal(3)})
    monkeypatch.setattr(page.overview.roles.map, "areas", lambda: 1 / 0)
    with qtbot.captureExceptions() as caught:
        page.overview.roles.map.update()
        try:
            user.settle()
        except ZeroDivisionError as error:  # PySide may hand it to whoever ran the loop.
            caught.append((type(error),))
    monkeypatch.undo()
    assert caught[0][0] is ZeroDivisionError
