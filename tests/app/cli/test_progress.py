import sys
import threading

from tensorloupe.measure.kernels.first_run import COMPILING
from tensorloupe_app.cli import progress


def test_a_terminal_is_told_of_compiling_while_it_lasts(capsys, monkeypatch):
    compiling, told, over = (threading.Event() for _ in range(3))

    def work(job):
        job.done, job.total = 1, 4  # A second type is met in mid-file.
        compiling.set()
        was_told = told.wait(30)
        compiling.clear()
        return was_told and over.wait(30)

    def watch(content):
        if f"Measuring: {COMPILING}" in content:
            told.set()
        elif told.is_set() and "Measuring" in content:
            over.set()

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "compiling", compiling)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(sys.stderr, "write", watch)
    assert progress.with_progress("Measuring", work)
