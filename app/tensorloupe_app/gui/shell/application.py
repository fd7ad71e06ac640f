"""Running the window: alone, inside another program's event loop, or for one screenshot."""

import gc
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import count
from pathlib import Path

from PySide6.QtCore import QEvent, QEventLoop, Qt, QThread, QTimer
from PySide6.QtWidgets import QApplication

from tensorloupe.api.sources import SourceLike
from tensorloupe.system.errors import Error
from tensorloupe_app.gui.kit.theme import APPLICATION_NAME
from tensorloupe_app.gui.settings import Settings, settings_path
from tensorloupe_app.gui.shell.pictures import save_picture
from tensorloupe_app.gui.shell.window import Window

_COLLECT_MS = 200
_COLLECT_MS_AT_WORK = 40
"""A collection takes as long as there are new objects."""
_FULL_COLLECTION_TICKS = 150
_FULL_COLLECTION_UP_TO = 10_000
# How long a busy worker may keep the interpreter's lock from the GUI thread. Python's own 5 ms
# add up to a stall, because one paint asks for the lock many times.
_SWITCH_SECONDS = 0.0002

# Windows that another program's event loop runs have no other owner.
_unowned: dict[Window, ExitStack] = {}
# Windows close in any order, and the last one restores the interpreter's settings.
_served: set[Window] = set()
_restoring = ExitStack()


def run(sources: Sequence[SourceLike], select: str | None, screenshot: Path | None) -> list[str]:
    """Show the window until it closes. Returns the trouble that a screenshot run met."""
    application()
    if screenshot is None and QThread.currentThread().loopLevel():
        window = _shown(sources, select, None)
        _unowned[window] = ExitStack()
        _unowned[window].enter_context(responsive(window))
        window.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        window.destroyed.connect(lambda: _unowned.pop(window).close())
        return []
    with leaving_no_garbage():
        return _serve(_shown(sources, select, screenshot), screenshot)


def _shown(sources: Sequence[SourceLike], select: str | None, screenshot: Path | None) -> Window:
    window = Window(Settings(None if screenshot else settings_path()))
    if screenshot is None:
        window.workspace.attend_to_ssh()
    if sources:
        window.workspace.open(sources, select)
    else:
        window.workspace.restore()
    if screenshot is None:
        window.fit_screen()
    window.show()
    return window


def _serve(window: Window, screenshot: Path | None) -> list[str]:
    try:
        with responsive(window):
            wait(window, until_settled=screenshot is not None)
        if screenshot is None:
            return []
        save_picture(window, screenshot, window.workspace.snapshots, window.devicePixelRatioF())
        return [page.trouble for page in window.workspace.pages if page.trouble]
    finally:
        window.close()
        window.deleteLater()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def application() -> None:
    """Make sure that there is one."""
    if threading.current_thread() is not threading.main_thread():
        raise Error("The window can only be opened from the main thread.")
    if QApplication.instance() is None:
        created = QApplication([APPLICATION_NAME])
        created.setStyle("Fusion")
        created.setDesktopFileName(APPLICATION_NAME)
        created.setQuitOnLastWindowClosed(False)  # Quitting would end any later `view()` at once.


@contextmanager
def leaving_no_garbage() -> Iterator[None]:
    """A closed window leaves Qt objects in cycles, which the next busy thread would destroy."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect()
        if was_enabled:
            gc.enable()


@contextmanager
def responsive(window: Window) -> Iterator[None]:
    """Collect garbage on the GUI thread alone, where Qt's objects may be destroyed, and hand it
    the interpreter's lock promptly."""
    ticks, worker = count(1), window.workspace.worker

    def collect() -> None:
        # A full collection visits every tensor's objects, which is a stall if there are many.
        tensors = sum(
            len(each.entries) for served in _served for each in served.workspace.snapshots
        )
        few = tensors <= _FULL_COLLECTION_UP_TO
        gc.collect(2 if next(ticks) % _FULL_COLLECTION_TICKS == 0 and few and worker.idle else 1)
        timer.setInterval(_COLLECT_MS if worker.idle else _COLLECT_MS_AT_WORK)

    timer = QTimer(interval=_COLLECT_MS)
    timer.timeout.connect(collect)
    timer.start()
    if not _served:
        _restoring.callback(gc.enable if gc.isenabled() else gc.disable)
        _restoring.callback(sys.setswitchinterval, sys.getswitchinterval())
        gc.disable()
        sys.setswitchinterval(_SWITCH_SECONDS)
    _served.add(window)
    try:
        yield
    finally:
        timer.stop()
        _served.remove(window)
        if not _served:
            _restoring.close()


def wait(window: Window, *, until_settled: bool) -> None:
    """Run the event loop. Ctrl-C ends it, and is then raised."""
    loop, interrupted = QEventLoop(), []

    def interrupt(*_: object) -> None:
        interrupted.append(True)
        loop.quit()

    def look() -> None:
        if not window.isVisible() or (
            until_settled
            and window.workspace.is_settled
            and window.workspace.status.progress.isHidden()
        ):
            loop.quit()

    timer = QTimer(interval=100)
    timer.timeout.connect(look)
    timer.start()
    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        with window.workspace.worker.draining() if until_settled else nullcontext():
            loop.exec()
            # A chart learns how much room its labels need by painting them, and is laid out again.
            for _ in range(3 if until_settled else 0):
                QApplication.processEvents()
    finally:
        timer.stop()
        signal.signal(signal.SIGINT, previous)
    if interrupted:
        raise KeyboardInterrupt
