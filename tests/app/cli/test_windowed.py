"""`tensorloupe-gui` as pythonw runs it: with no standard streams."""

import json
import os
import subprocess
import sys

# It reads the first window to appear once that has nothing left to do, and closes it.
AS_PYTHONW = """
import json, sys
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication, QLabel
from tensorloupe_app.cli import windowed

def look():
    for window in QApplication.topLevelWidgets():
        if window.isVisible() and (not hasattr(window, "workspace") or window.workspace.is_settled):
            labels = [label.text() for label in window.findChildren(QLabel) if label.isVisible()]
            print(json.dumps(" ".join([window.windowTitle(), *labels])), file=sys.__stdout__)
            window.close()

application = QApplication([])
timer = QTimer(interval=20, timeout=look)
timer.start()
sys.stdout = sys.stderr = None
windowed.main()
"""


def shown(folder, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", AS_PYTHONW, *map(str, arguments)],
        env={**os.environ, "XDG_CONFIG_HOME": str(folder)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout)


def test_two_files_are_compared(tmp_path, save, weights):
    status, text = shown(tmp_path, save(weights, "base"), save(weights, "tuned"))
    assert status == 0 and "base" in text and "tuned" in text and "identical" in text.lower()


def test_a_missing_file_is_told_in_the_window(tmp_path):
    assert "lost.pt does not exist" in shown(tmp_path, tmp_path / "lost.pt")[1]


def test_a_wrong_command_line_is_told_in_a_message_box(tmp_path):
    status, text = shown(tmp_path, "--nonesuch")
    assert status == 2 and "No such option" in text and "tensorloupe-gui --help" in text
