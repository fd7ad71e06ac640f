"""These run processes of their own: what they guard against is an abort."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can lack a display")

PROBE = """
from tensorloupe_app.display import Probe
with Probe() as probe:
    print(probe.problem())
"""


def python(*arguments, **settings):
    unset = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM", "XDG_SESSION_TYPE")
    env = {name: value for name, value in os.environ.items() if name not in unset}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=env | settings, capture_output=True, text=True, timeout=120)


def tensorloupe(*arguments, **settings):
    return python("-m", "tensorloupe_app", *arguments, **settings)


@pytest.fixture
def source(tmp_path):
    np.savez(tmp_path / "model.npz", weight=np.arange(6.0).reshape(2, 3))
    return tmp_path / "model.npz"


@pytest.fixture
def dead_display(tmp_path):
    """Settings that lead to a socket which does not exist."""
    return {"WAYLAND_DISPLAY": str(tmp_path / "gone"), "QT_QPA_PLATFORM": "wayland"}


@pytest.fixture
def x_display():
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb")
    with subprocess.Popen(
        ["Xvfb", "-displayfd", "1", "-nolisten", "tcp"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


def without(folder, *libraries):
    """Settings under which these libraries cannot be loaded."""
    for library in libraries:
        (folder / library).touch()
    return {"LD_LIBRARY_PATH": str(folder)}


def test_without_a_display_the_request_is_printed(source):
    done = tensorloupe(source, "--select", "weight")
    assert done.returncode == 0 and "no display" in done.stderr and "2 × 3" in done.stdout


def test_without_a_display_view_raises_an_error():
    script = "import tensorloupe as t\ntry: t.view({})\nexcept t.Error as error: print(error)"
    assert "no display" in python("-c", script).stdout


def test_a_dead_display_does_not_abort(source, dead_display):
    done = tensorloupe(source, "--select", "weight", **dead_display)
    assert (done.returncode, done.stderr.count("\n")) == (0, 1) and "2 × 3" in done.stdout
    assert "wayland" in done.stderr


def test_a_live_display_passes_the_probe(x_display):
    assert python("-c", PROBE, DISPLAY=x_display).stdout == "None\n"


def test_a_platform_that_cannot_start_is_named():
    said = python("-c", PROBE, QT_QPA_PLATFORM="nonesuch").stdout
    assert "cannot be reached (QT_QPA_PLATFORM=nonesuch)" in said


def test_every_missing_x11_library_is_named_with_its_packages(x_display, tmp_path):
    settings = without(tmp_path, "libxcb-cursor.so.0", "libxcb-icccm.so.4")
    said = python("-c", PROBE, DISPLAY=x_display, **settings).stdout
    assert "apt install libxcb-cursor0 libxcb-icccm4" in said
    assert "dnf install xcb-util-cursor xcb-util-wm" in said


def test_without_libegl_even_a_screenshot_falls_back_to_text(source, tmp_path):
    flags = "--select", "weight", "--screenshot", tmp_path / "out.png"
    done = tensorloupe(source, *flags, **without(tmp_path, "libEGL.so.1"))
    assert done.returncode == 2 and "apt install libegl1" in done.stderr and "2 × 3" in done.stdout


@pytest.mark.parametrize("dead", [False, True])
def test_a_screenshot_needs_no_display(source, tmp_path, dead_display, dead):
    picture = tmp_path / "out.png"
    done = tensorloupe(source, "--screenshot", picture, **(dead_display if dead else {}))
    assert done.returncode == 0, done.stderr
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_a_screenshot_of_a_missing_source_is_trouble(tmp_path):
    done = tensorloupe(tmp_path / "lost.pt", "--screenshot", tmp_path / "out.png")
    assert done.returncode == 2 and "lost.pt" in done.stderr and "Traceback" not in done.stderr


def test_what_numba_and_pyqtgraph_would_race_to_import_is_loaded_with_the_window():
    script = "import sys, tensorloupe_app.gui.shell.window; sys.exit('colorama' not in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_qts_classes_are_made_on_the_gui_thread_alone(tmp_path):
    """PySide can crash otherwise. A run's page has a chart."""
    for step in (1, 2):
        np.savez(tmp_path / f"step_{step}.npz", weight=step * np.arange(6.0).reshape(2, 3))
    script = """
import sys, threading
from tensorloupe_app.cli.main import main
def note(event, details):
    if event == "import" and details[0].startswith(("pyqtgraph", "PySide6")):
        print(details[0].partition(".")[0], threading.current_thread().name)
sys.addaudithook(note)
main()
"""
    done = python("-c", script, tmp_path, "--screenshot", tmp_path / "out.png")
    assert set(done.stdout.splitlines()) == {"pyqtgraph MainThread", "PySide6 MainThread"}
