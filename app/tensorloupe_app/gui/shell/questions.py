"""Taking ssh's questions from `askpass`, and putting each in a dialog."""

import json
import shlex
import socket
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from PySide6.QtCore import QObject, QSocketNotifier
from PySide6.QtWidgets import QApplication, QWidget

from tensorloupe.storage.ssh.connection import prompting
from tensorloupe_app import askpass
from tensorloupe_app.gui.dialogs.question import QuestionDialog

_READ = QSocketNotifier.Type.Read
_open: list["Questions"] = []
"""One for each window. The latest is asked."""


class Questions(QObject):
    def __init__(self, window: QWidget) -> None:
        super().__init__(window)
        self.window = window
        self.declined: set[int] = set()
        """The ssh processes that got a Cancel, and would ask twice more."""
        self._folder = TemporaryDirectory(prefix="tensorloupe-")  # Only its owner can enter it.
        address, self._script = Path(self._folder.name, "s"), Path(self._folder.name, "askpass")
        command = shlex.join([sys.executable, "-P", "-m", askpass.__name__, str(address)])
        self._script.write_text(f'#!/bin/sh\nexec {command} "$@"\n', "utf-8")
        self._script.chmod(0o700)
        self._socket = socket.create_server(str(address), family=askpass.family())
        self._socket.setblocking(False)
        self._notifier = QSocketNotifier(self._socket.fileno(), _READ, self)
        self._notifier.activated.connect(self._accept)
        _open.append(self)
        self._announce()

    def _announce(self) -> None:
        prompting.clear()
        if _open:
            prompting.update(SSH_ASKPASS=str(_open[-1]._script), SSH_ASKPASS_REQUIRE="force")

    def _accept(self) -> None:
        with suppress(OSError):
            _Question(self, self._socket.accept()[0])

    def close(self) -> None:
        for question in self.findChildren(_Question):
            question.end()
        self._notifier.setEnabled(False)
        self._socket.close()
        self._folder.cleanup()
        _open.remove(self)
        self._announce()


class _Question(QObject):
    def __init__(self, questions: Questions, line: socket.socket) -> None:
        super().__init__(questions)
        self._questions, self._line, self._heard, self._asker = questions, line, b"", 0
        self._dialog: QuestionDialog | None = None
        self._notifier = QSocketNotifier(line.fileno(), _READ, self)
        self._notifier.activated.connect(self._read)

    def _read(self) -> None:
        """Its end means that ssh has stopped asking."""
        heard = b""
        with suppress(OSError):
            heard = self._line.recv(65536)
        self._heard += heard
        if not heard:
            self.end()
        elif heard.endswith(b"\n"):
            words, kind, self._asker = json.loads(self._heard)
            if self._asker in self._questions.declined:
                self.end()
                return
            parent = QApplication.activeModalWidget()
            if parent is None or isinstance(parent, QuestionDialog):
                parent = self._questions.window
            self._dialog = QuestionDialog(parent, words, kind)
            self._dialog.finished.connect(self._answer)
            self._dialog.destroyed.connect(self._forget_dialog)
            self._dialog.open()

    def _answer(self, is_accepted: int) -> None:
        if self._dialog and is_accepted:
            with suppress(OSError):
                self._line.sendall(self._dialog.take_answer().encode(errors="replace") + b"\n")
        else:
            self._questions.declined.add(self._asker)
        self.end()

    def _forget_dialog(self) -> None:
        self._dialog = None
        self.end()

    def end(self) -> None:
        if dialog := self._dialog:
            self._dialog = None
            dialog.hide()
            dialog.deleteLater()
        self._notifier.setEnabled(False)
        self._line.close()
        self.deleteLater()
