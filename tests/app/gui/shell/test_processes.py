"""What only a whole process shows: the event loop's life, and a clean exit."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.app.gui.driving import PATIENCE

PRELUDE = """
import numpy as np, tensorloupe
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication
from tensorloupe_app.gui.shell.application import application
from tensorloupe_app.gui.shell.window import Window

application()

def windows():
    return [w for w in QApplication.topLevelWidgets() if isinstance(w, Window) and w.isVisible()]

def whenever(ready, act):
    timer = QTimer(QApplication.instance(), interval=10)
    timer.timeout.connect(lambda: [act(w) for w in windows() if ready(w)])
    timer.start()

def tell_and_close(window):
    print(window.workspace.page.session.state, *window.workspace.page.session.sheet.names)
    window.close()
"""


@pytest.fixture
def run(tmp_path):
    def run(script):
        done = subprocess.run(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
            env=os.environ | {"XDG_CONFIG_HOME": str(tmp_path), "QT_QPA_PLATFORM": "offscreen"},
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout.splitlines()

    return run


def test_quitting_in_mid_job_exits_cleanly(run):
    script = """
        def busy(window):
            progress = window.workspace.worker.progress()
            return progress and progress.fraction and window.workspace.page.session.sheet

        def leave(window):
            if window.workspace.page.session.row is None:
                window.workspace.page.session.choose(0)
            else:
                tell_and_close(window)

        whenever(busy, leave)
        endless = np.broadcast_to(np.arange(4096, dtype="f4"), (2**28, 4096))
        tensorloupe.view({"w": endless})
        tensorloupe.view({"w": endless}, {"w": endless})
    """
    assert run(script) == ["scanning w"] * 2


def test_view_blocks_until_closed_and_can_be_called_again(run):
    script = """
        import gc
        whenever(lambda window: window.workspace.is_settled, tell_and_close)
        tensorloupe.view({"first": np.ones(3)})
        print("between")
        tensorloupe.view({"second": np.ones(3)}, {"second": np.zeros(3)})
        print(gc.isenabled(), len(QApplication.allWidgets()))
    """
    assert run(script) == ["complete first", "between", "complete second", "True 0"]


def test_view_returns_at_once_inside_a_running_loop(run):
    script = """
        import gc

        def look():
            tensorloupe.view({"w": np.ones(3)})
            first = windows()[0]
            tensorloupe.view({"w": np.ones(3)})
            gc.collect()
            print("returned", len(windows()), gc.isenabled())
            first.close()
            windows()[0].destroyed.connect(QApplication.quit)

        def tell(window):
            print("collects on any thread:", gc.isenabled())
            tell_and_close(window)

        whenever(lambda window: window.workspace.is_settled, tell)
        QTimer.singleShot(0, look)
        QApplication.exec()
        print(gc.isenabled())
    """
    assert run(script) == [
        "returned 2 False",
        "collects on any thread: False",
        "complete w",
        "True",
    ]


def test_view_leaves_no_qt_object_for_another_thread_to_collect(run):
    script = """
        import gc
        import shiboken6

        def chart_then_close(window):
            if window.workspace.page.tensor.tabs.currentIndex():
                window.close()
            window.workspace.pages and window.workspace.page.session.choose(0)
            window.workspace.pages and window.workspace.page.tensor.tabs.setCurrentIndex(2)

        whenever(lambda window: window.workspace.is_settled, chart_then_close)
        gc.set_threshold(10**9)
        tensorloupe.view({"w": np.eye(3)})
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        of_qt = [each for each in gc.garbage if isinstance(each, shiboken6.Shiboken.Object)]
        print(sum(map(shiboken6.isValid, of_qt)))
    """
    assert run(script) == ["0"]
