import gc
from contextlib import ExitStack

import pytest
from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QApplication
from safetensors.numpy import save_file

from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.shell.application import leaving_no_garbage, responsive
from tensorloupe_app.gui.shell.window import Window
from tests.app.gui.driving import Gated, User, layered, normal


@pytest.fixture(autouse=True, scope="module")
def _collected_here():
    """Between two tests too, when a thread of Dask's or of a server's may be running."""
    with leaving_no_garbage():
        yield


@pytest.fixture(autouse=True)
def no_leaked_widgets(qapp):
    qapp.setQuitOnLastWindowClosed(False)
    before = set(qapp.allWidgets())
    yield
    qapp.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    if set(qapp.allWidgets()) - before:
        gc.collect()
    leaked = [repr(widget) for widget in qapp.topLevelWidgets() if widget not in before]
    assert not leaked


@pytest.fixture
def settings_file(tmp_path):
    return tmp_path / "settings" / "settings.ini"


@pytest.fixture
def start(qtbot, settings_file):
    """Starts the program, each time with the settings that the last one left."""
    with ExitStack() as stack:

        def start():
            window = Window(Settings(settings_file))
            stack.callback(window.deleteLater)
            stack.enter_context(responsive(window))
            stack.callback(window.close)
            if not settings_file.exists():
                window.resize(1280, 720)
            with qtbot.waitActive(window):
                window.show()
            return User(qtbot, window)

        yield start
    QApplication.clipboard().clear()


@pytest.fixture
def user(start):
    return start()


@pytest.fixture
def gated(user):
    """Makes `Gated` arrays, and lets their readers go before the window waits for them."""
    made = []

    def gated(values=None):
        made.append(Gated(normal(1500, 1000) if values is None else values))
        return made[-1]

    yield gated
    for array in made:
        array.gate.set()


@pytest.fixture
def save(tmp_path):
    def save(tensors, name="a.safetensors", **metadata):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        save_file(tensors, path, metadata or None)
        return path

    return save


@pytest.fixture
def weights():
    return layered()


@pytest.fixture
def model(save, weights):
    return save(weights)
