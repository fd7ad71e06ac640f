"""Work that steps aside while the GUI thread is busy.

A scan of many small tensors is mostly Python, and shares the interpreter's lock with the GUI
thread: a paint of 20 ms would take ten times as long beside it.
"""

import threading
import time

from PySide6.QtCore import QAbstractEventDispatcher, QObject, QThread

from tensorloupe.engine.job import Job

# An event loop that never rests must not starve the work.
_PATIENCE_SECONDS = 0.15


class Activity(QObject):
    """Tells whether the GUI thread is handling events or waiting for them."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._resting = threading.Event()
        self._busy_since = 0.0
        dispatcher = QAbstractEventDispatcher.instance(QThread.currentThread())
        dispatcher.aboutToBlock.connect(self._rest)

    def wait_for_rest(self) -> None:
        """Called on other threads."""
        if not self._resting.is_set():
            self._resting.wait(self._busy_since + _PATIENCE_SECONDS - time.monotonic())

    def wake(self) -> None:
        """Call it before work. Under GLib, the dispatcher's own signal comes only afterwards."""
        if self._resting.is_set():
            self._busy_since = time.monotonic()
            self._resting.clear()

    def _rest(self) -> None:
        self._resting.set()


class CourteousJob(Job):
    def __init__(self, activity: Activity) -> None:
        super().__init__()
        self._activity = activity

    def check(self) -> None:
        self._activity.wait_for_rest()
        super().check()
