"""How ssh logs in while someone sits at the window."""

import os
from contextlib import ExitStack, closing, suppress

from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QGuiApplication, QWindow
from PySide6.QtWidgets import QWidget

from tensorloupe.storage.ssh.connection import forget_refusals, keeping_refusals
from tensorloupe_app.gui.requests.worker import Worker
from tensorloupe_app.gui.shell.questions import Questions

_ACTS = (QEvent.Type.MouseButtonPress, QEvent.Type.KeyPress, QEvent.Type.Drop)


class Logins(QObject):
    """ssh asks in dialogs, and a lost host is waited for. A refusal stands until the user's next
    click or key: one click sends several requests, and some pages send their own."""

    def __init__(self, worker: Worker, window: QWidget) -> None:
        super().__init__(window)
        worker.waits_for_hosts = True
        self._ending = ExitStack()
        self._ending.enter_context(keeping_refusals())
        if os.name == "posix":
            with suppress(OSError):  # With no room for temporary files, ssh asks as it would.
                self._ending.enter_context(closing(Questions(window)))
        application = QGuiApplication.instance()
        assert isinstance(application, QGuiApplication)
        application.focusWindowChanged.connect(self._watch)
        self._watch(application.focusWindow())

    def _watch(self, window: QWindow | None) -> None:
        if window:
            window.installEventFilter(self)

    def eventFilter(self, _: QObject, event: QEvent, /) -> bool:
        if event.type() in _ACTS:
            forget_refusals()
        return False

    def close(self) -> None:
        self._ending.close()
