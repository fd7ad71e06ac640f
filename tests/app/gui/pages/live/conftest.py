from contextlib import ExitStack

import pytest

from tensorloupe.live.wire import answers
from tensorloupe_app.gui.process import cadence
from tensorloupe_app.gui.requests import kept_steps
from tests.app.gui.pages.live.program import Program


@pytest.fixture(autouse=True)
def brisk(monkeypatch, tmp_path):
    monkeypatch.setattr(cadence, "BEAT_MS", 40)
    monkeypatch.setattr(cadence, "REST_AFTER_READING", 0)
    monkeypatch.setattr(answers, "_LAST_CALL", 0)
    monkeypatch.setattr(kept_steps, "user_cache_path", lambda *_, **__: tmp_path / "cache")


@pytest.fixture
def launch():
    with ExitStack() as stack:

        def launch(kind=Program, *arguments, **more):
            made = kind(*(arguments or ("run",)), **more)
            stack.callback(made.inspector.close)
            return made

        yield launch


@pytest.fixture
def program(launch):
    return launch()
