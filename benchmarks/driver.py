"""Uses the window as a person would, in one of the cases of `window.py`, and prints figures."""

import builtins
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from PySide6.QtCore import QEvent, QPoint, QPointF, Qt, QTimer
from PySide6.QtGui import QKeyEvent, QMouseEvent, QWheelEvent
from PySide6.QtWidgets import QApplication, QWidget

from tensorloupe_app.gui.panels.model.panel import TITLES
from tensorloupe_app.gui.requests.pictures import Paint
from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.shell.application import application, responsive
from tensorloupe_app.gui.shell.window import Window

# A case yields what to wait for next: a number of seconds, or a condition.
Steps = Iterator[float | Callable[[], object]]

_KEY_REPEAT = 1 / 30
_NO_KEYS = Qt.KeyboardModifier.NoModifier

figures: dict[str, float] = {}


def many_tensors(window: Window, path: str) -> Steps:
    page = window.workspace.open([path])
    yield lambda: page.session.sheet
    table, bar = page.rows.table, page.rows.table.verticalScrollBar()
    for _ in ("while scanning", "afterwards"):
        for text in ("e", "ex", "exp", "experts.1", "experts.17.up", ""):
            page.layers.filter.setText(text)
            yield 0.15
        for column in (6, 6, 1, 0):
            page.rows.sort_by(column)
            yield 0.15
        for share in range(20):
            bar.setValue(bar.maximum() * share // 19)
            yield 0.03
        table.setCurrentIndex(table.cells.index(50_000, 0))
        yield 0.3
        page.show_whole_model()
        yield lambda: window.workspace.is_settled


def model_views(window: Window, path: str) -> Steps:
    page = window.workspace.open([path])
    yield lambda: page.session.surveyor.survey
    for _ in ("while scanning", "afterwards"):
        for title in TITLES[-2::-1]:  # The last is for traces.
            assert page.overview.show_view(title), title
            yield 0.5
        page.overview.show_view("Experts")
        yield lambda: window.workspace.is_settled
    figures["peak"] = _memory("VmHWM")


def huge_tensor(window: Window, path: str) -> Steps:
    page = window.workspace.open([path])
    yield lambda: page.session.sheet
    start = time.perf_counter()  # A file's only tensor is chosen unasked.
    canvas = page.tensor.view.maps[0].canvas
    yield lambda: canvas.painting
    canvas.repaint()
    figures["first_picture"] = time.perf_counter() - start
    yield lambda: canvas.backdrop
    middle = QPointF(canvas.rect().center())
    for turn in [120] * 6 + [0] * 30 + [120] * 12 + [0] * 30 + [-120] * 18:
        if turn:
            buttons, phase = Qt.MouseButton.NoButton, Qt.ScrollPhase.NoScrollPhase
            wheel = QWheelEvent(
                middle, middle, QPoint(), QPoint(0, turn), buttons, _NO_KEYS, phase, False
            )
            QApplication.sendEvent(canvas, wheel)
        else:
            _drag(canvas, middle, middle + QPointF(12, 7))
        yield 0.04
    yield lambda: window.workspace.is_settled
    figures["peak"] = _memory("VmHWM")


def held_key(window: Window, path: str) -> Steps:
    page = window.workspace.open([path])
    yield lambda: page.session.state == "complete"
    table, drawn = page.rows.table, []
    table.setCurrentIndex(table.cells.index(0, 0))
    yield 0.2
    yield lambda: window.workspace.is_settled
    before = _memory("VmRSS")
    for press in range(200):
        QApplication.sendEvent(table, QKeyEvent(QEvent.Type.KeyPress, Qt.Key.Key_Down, _NO_KEYS))
        yield _KEY_REPEAT
        if press == 2:  # Until a key repeats, nothing tells it from a single press.
            window.workspace.worker.ended.connect(
                lambda request, outcome: drawn.append((type(request), outcome))
            )
    yield lambda: window.workspace.is_settled
    figures["drawn"] = drawn.count((Paint, "done"))
    figures["growth"] = _memory("VmRSS") - before


def _drag(widget: QWidget, start: QPointF, end: QPointF) -> None:
    left = Qt.MouseButton.LeftButton
    for kind, point in ((QEvent.Type.MouseButtonPress, start), (QEvent.Type.MouseMove, end)):
        QApplication.sendEvent(widget, QMouseEvent(kind, point, point, left, left, _NO_KEYS))


def _memory(field: str) -> float:
    """In MiB."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(case: str, path: str) -> None:
    builtins.__import__ = builtins.__orig_import__  # As `launch.py` has it.
    application()
    window = Window(Settings(None))
    window.show()
    steps, figures["stall"] = globals()[case](window, path), 0.0
    last = None
    ready: Callable[[], object] = window.isVisible

    def tick() -> None:
        """Runs every millisecond that the event loop is free; the gaps are its stalls."""
        nonlocal last, ready
        now = time.perf_counter()
        figures["stall"], last = max(figures["stall"], now - (last or now)), now
        if ready():
            step = next(steps, None)
            if step is None:
                QApplication.exit()
            ready = step if callable(step) else lambda: time.perf_counter() > now + (step or 0)

    timer = QTimer(interval=1, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(tick)
    QTimer.singleShot(300, timer.start)
    sys.excepthook = lambda *fault: (sys.__excepthook__(*fault), QApplication.exit(2))
    with responsive(window):
        status = QApplication.exec()
    timer.stop()
    window.close()
    print(json.dumps(figures))
    sys.exit(status)


main(*sys.argv[1:])
