"""A message box, for trouble that leaves no window to show it in."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QMessageBox

from tensorloupe.tensor.text import printable
from tensorloupe_app.gui.kit.theme import APPLICATION_NAME
from tensorloupe_app.gui.shell.application import application
from tensorloupe_resources import resource


def alert(sentence: str) -> None:
    application()
    box = QMessageBox(QMessageBox.Icon.Critical, APPLICATION_NAME, printable(sentence))
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setWindowIcon(QIcon(str(resource("icon.svg"))))
    box.exec()
