"""Using the window as a person does: events enter at the top, and Qt finds their widget."""

import re
import threading
from contextlib import contextmanager
from math import prod
from pathlib import Path

import numpy as np
from PySide6.QtCore import QDeadlineTimer, QMimeData, QPoint, QPointF, Qt, QTimer, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QImage, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLineEdit, QMessageBox

from tensorloupe.tensor.regions import extent
from tests.arrays import Watched

LEFT = Qt.MouseButton.LeftButton
PLAIN = Qt.KeyboardModifier.NoModifier
# Only a failing test waits so long, or one that has to compile a kernel.
PATIENCE = 60


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def layered(layers=12):
    """The tensors of a small transformer."""
    roles = {"attn.q.weight": (8, 8), "attn.v.weight": (8, 8), "mlp.weight": (8, 16)}
    shapes = {f"h.{n}.{role}": shape for n in range(layers) for role, shape in roles.items()}
    shapes["wte.weight"] = (40, 8)
    return {name: normal(*shape, seed=at) for at, (name, shape) in enumerate(shapes.items())}


def pixels_of(widget):
    image = widget.grab().toImage().convertToFormat(QImage.Format.Format_RGBA8888)
    return np.array(image.constBits()).reshape(image.height(), image.width(), 4)


def has_colour(rgba, colour):
    return (rgba[..., :3] == list(bytes.fromhex(colour[1:]))).all(axis=-1)


def column_of(table, title, part="full"):
    at = [heading.title for heading in table.cells.headings].index(title)
    return [getattr(table.cells.cell(row, at), part) for row in range(table.cells.count)]


def facts_of(page):
    """The first fact under each label."""
    return {fact.label: fact.value for fact in reversed(page.tensor.facts.facts)}


def chosen(page):
    return None if page.session.row is None else page.session.sheet.names[page.session.row]


def children(page, *path):
    model, parent = page.layers.model, node(page, *path)
    return [model.index(at, 0, parent).data() for at in range(model.rowCount(parent))]


def node(page, *path):
    """The tree's index at the end of these labels."""
    model, index = page.layers.model, page.layers.tree.rootIndex()
    for label in path:
        below = [model.index(at, 0, index) for at in range(model.rowCount(index))]
        index = {each.data(): each for each in below}[label]
    return index


def canvas_of(page, number=0):
    return page.tensor.views[0].maps[number].canvas


def middle_of(canvas, cell, side=0):
    corner = canvas.areas()[side].topLeft()
    y, x = (int(canvas.view.to_pixel(axis, cell[axis] + 0.5)) for axis in (0, 1))
    return corner.toPoint() + QPoint(x, y)


class Gated(Watched):
    """Lets samples through, and holds whoever reads it in bulk until `gate` is set."""

    def __init__(self, values):
        super().__init__(values)
        self.gate, self.reached = threading.Event(), threading.Event()

    def read(self, region, buffer=None):
        if prod(extent(region)) > 100_000 and all(span.step == 1 for span in region):
            self.reached.set()
            assert self.gate.wait(PATIENCE)
        return super().read(region, buffer)


class User:
    def __init__(self, qtbot, window):
        self._qtbot, self.window, self.workspace = qtbot, window, window.workspace
        self.ended = []
        """Each request that has ended, with its outcome."""
        window.workspace.worker.ended.connect(lambda *ending: self.ended.append(ending))

    def until(self, condition):
        """`qtbot.waitUntil`, which looks only every 10 ms, would double the suite's time."""
        deadline = QDeadlineTimer(PATIENCE * 1000)
        while not condition():
            assert not deadline.hasExpired()
            self._qtbot.wait(1)

    def settle(self):
        with self.workspace.worker.draining():
            QApplication.processEvents()
            self.until(lambda: self.workspace.is_settled)
            QApplication.processEvents()  # Paints.

    def open(self, *sources, select=None):
        self.workspace.open(sources, select)
        self.settle()
        return self.workspace.front

    def look_at(self, *arrays):
        return self.open(*({"w": array} for array in arrays), select="w")

    def _place(self, widget, point):
        assert widget.isVisible()
        point = widget.rect().center() if point is None else QPointF(point).toPoint()
        return widget.mapTo(self.window, point)

    def click(self, widget, point=None, modifier=PLAIN, *, wait=True):
        QTest.mouseClick(self.window.windowHandle(), LEFT, modifier, self._place(widget, point))
        if wait:
            self.settle()

    def double_click(self, widget, point):
        QTest.mouseDClick(self.window.windowHandle(), LEFT, PLAIN, self._place(widget, point))
        self.settle()

    def tick(self, box):
        self.click(box, QPoint(8, box.height() // 2))

    def click_item(self, view, index):
        view.scrollTo(index)
        QApplication.processEvents()
        self.click(view.viewport(), view.visualRect(index).center())

    def click_cell(self, table, row, column=0):
        self.click_item(table, table.cells.index(row, column))

    def click_tab(self, tabs, title):
        at = next(at for at in range(tabs.count()) if tabs.tabText(at).startswith(title))
        self.click(tabs.tabBar(), tabs.tabBar().tabRect(at).center())
        assert tabs.currentIndex() == at
        return tabs.currentWidget()

    def view(self, title):
        return self.click_tab(self.workspace.page.tensor.tabs, title)

    def go_to(self, label):
        table = self.workspace.page.tensor.facts
        self.click_cell(table, [fact.label for fact in table.facts].index(label), 2)

    def hover(self, widget, point):
        QTest.mouseMove(self.window.windowHandle(), self._place(widget, point))
        self.settle()

    def drag(self, widget, start, end):
        handle = self.window.windowHandle()
        start, end = self._place(widget, start), self._place(widget, end)
        QTest.mousePress(handle, LEFT, PLAIN, start)
        QTest.mouseMove(handle, end)
        QTest.mouseRelease(handle, LEFT, PLAIN, end)
        self.settle()

    def wheel(self, widget, notches, point=None):
        place = QPointF(self._place(widget, point))
        QTest.wheelEvent(self.window.windowHandle(), place, QPoint(0, 120 * notches))
        self.settle()

    def press(self, *keys, wait=True):
        if not self.window.isActiveWindow():  # No window manager gives it back after a dialog.
            self.window.activateWindow()
            self.until(self.window.isActiveWindow)
        for key in keys:
            QTest.keySequence(self.window.windowHandle(), QKeySequence(key))
        if wait:
            self.settle()

    def type(self, field, text, *, enter=True):
        self.click(field, QPoint(6, field.height() // 2))
        self.press("Ctrl+A", "Backspace", wait=False)
        QTest.keyClicks(field, text)
        self.press(*["Return"] * enter)

    def pick(self, box, text):
        assert box.isVisible()
        steps = box.findText(text, Qt.MatchFlag.MatchStartsWith) - box.currentIndex()
        box.setFocus()
        self.press(*["Down" if steps > 0 else "Up"] * abs(steps))
        assert box.currentText().startswith(text)

    def submenu(self, name):
        menu = self.window.menus.actions[name].menu()
        menu.aboutToShow.emit()
        return {re.sub("&(.)", r"\1", a.text()): a for a in menu.actions() if a.text()}

    def drop(self, *paths):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
        actions = Qt.DropAction.CopyAction | Qt.DropAction.MoveAction
        point = self.window.rect().center()
        QApplication.sendEvent(self.window, QDragEnterEvent(point, actions, data, LEFT, PLAIN))
        event = QDropEvent(point, actions, data, LEFT, PLAIN)
        QApplication.sendEvent(self.window, event)
        self.settle()
        return event

    def copied(self):
        QApplication.clipboard().clear()
        self.press("Ctrl+C")
        return QApplication.clipboard().text()

    @contextmanager
    def answering(self, path=None, replace=True):
        """Type `path` into the dialog that opens and agree to replace it; with None, cancel."""
        seen = []

        def answer():
            dialog = QApplication.activeModalWidget()
            if dialog is None:
                return
            seen.append(dialog.windowTitle())
            if path and isinstance(dialog, QMessageBox):
                answers = QMessageBox.StandardButton
                dialog.button(answers.Yes if replace else answers.No).click()
            elif path is None or len(seen) > 1:
                dialog.reject()
            else:
                # In another folder, Qt would also choose a file of the same name there.
                dialog.setDirectory(str(Path(path).parent))
                dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
                dialog.accept()

        timer = QTimer(interval=5)
        timer.timeout.connect(answer)
        timer.start()
        try:
            yield seen
            self.settle()
        finally:
            timer.stop()

    @contextmanager
    def attaching(self, *names):
        """Choose these in the dialog of processes, once it lists them."""

        def answer():
            dialog = QApplication.activeModalWidget()
            listed = column_of(dialog.table, "name") if dialog and dialog.found else []
            if set(names) <= set(listed):
                for at, name in enumerate(names):
                    cell = dialog.table.visualRect(dialog.table.cells.index(listed.index(name), 0))
                    modifier = Qt.KeyboardModifier.ControlModifier if at else PLAIN
                    QTest.mouseClick(dialog.table.viewport(), LEFT, modifier, cell.center())
                QTest.mouseClick(dialog.go, LEFT)
            elif dialog and deadline.hasExpired():
                dialog.reject()

        deadline, timer = QDeadlineTimer(PATIENCE * 1000), QTimer(interval=5)
        timer.timeout.connect(answer)
        timer.start()
        try:
            yield
            self.settle()
        finally:
            timer.stop()
