"""The child process of `display.Probe`: it writes a zero byte if Qt reaches the display.

It exits where Qt would abort, which spares a crash report. On success it stays connected until its
standard input closes: a bare X server resets when its last client leaves, and would turn the window
away.
"""

import os
import select

from PySide6.QtCore import QtMsgType, qInstallMessageHandler
from PySide6.QtGui import QGuiApplication

_STAY_SECONDS = 15

if __name__ == "__main__":
    qInstallMessageHandler(lambda kind, *_: os._exit(1) if kind == QtMsgType.QtFatalMsg else None)
    application = QGuiApplication([])
    os.write(1, b"\0")
    select.select([0], [], [], _STAY_SECONDS)
    os._exit(0)
