"""The status bar: what is open, what is being done, and the way to cancel it."""

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QProgressBar, QStatusBar

from tensorloupe.measure.kernels.first_run import COMPILING, compiling
from tensorloupe_app.gui.kit.widgets import Line, button, label, row
from tensorloupe_app.gui.requests.worker import Worker

_POLL_MS = 50
_MESSAGE_MS = 10_000
_STEPS = 1000


class StatusBar(QStatusBar):
    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self._worker = worker
        self.setSizeGripEnabled(False)
        self.summary, self.message = Line("muted", stretch=False), Line()
        self.activity = label(style="muted")
        self._bar = QProgressBar()
        self._bar.setAccessibleName("Progress")
        self._bar.setTextVisible(False)
        self._bar.setFixedWidth(140)
        self.cancel = button("Cancel", worker.cancel_all)
        self.progress = row(self.activity, self._bar, self.cancel, margins=(0, 0, 4, 0))
        told = row(self.summary, self.message, margins=(6, 0, 0, 0), grow=1)
        told.setMinimumHeight(self.progress.sizeHint().height())
        self.addWidget(told, 1)
        self.addPermanentWidget(self.progress)
        self.progress.hide()
        self._message_timer = QTimer(self, singleShot=True, interval=_MESSAGE_MS)
        self._message_timer.timeout.connect(self.message.clear)
        self._poll_timer = QTimer(self, interval=_POLL_MS)
        self._poll_timer.timeout.connect(self._show_progress)
        worker.began.connect(self._watch)

    def tell(self, message: str) -> None:
        self.message.set(message)
        self._message_timer.start()

    def _watch(self) -> None:
        if not self._poll_timer.isActive():
            self._poll_timer.start()

    def _show_progress(self) -> None:
        progress = self._worker.progress()
        self.progress.setVisible(progress is not None)
        if progress:
            activity, fraction = progress
            if compiling.is_set():
                activity, fraction = f"{activity}: {COMPILING}", None
            self._bar.setMaximum(_STEPS if fraction else 0)
            self._bar.setValue(int((fraction or 0) * _STEPS))
            self.activity.setText(
                f"{activity} {fraction * 100:.0f} %" if fraction else f"{activity}…"
            )
        elif self._worker.idle:
            self._poll_timer.stop()
