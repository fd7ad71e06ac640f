"""The line that says that a host is lost, and tries it again while any work waits for it."""

from PySide6.QtCore import QObject, QTimer
from PySide6.QtWidgets import QWidget

from tensorloupe.storage.ssh.address import Host
from tensorloupe.storage.ssh.connection import Lost
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import listed
from tensorloupe_app.gui.kit.widgets import Line, button, column, row, tooltip
from tensorloupe_app.gui.requests.far import Reach
from tensorloupe_app.gui.requests.worker import Channel, Worker

_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS = 500, 30_000


class Reconnector(QWidget):
    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self._worker = worker
        self._tries: dict[Host, _Tries] = {}
        self.line = Line()
        self.now, self.stop = button("Try now", self._try_now), button("Give up", self._give_up)
        banner = row(self.line, self.now, self.stop, margins=(10, 5, 8, 5))
        banner.setObjectName("banner")
        column(self, banner)
        self.hide()
        worker.waiting_changed.connect(self._catch_up)

    def _catch_up(self) -> None:
        losses = self._worker.losses
        for host in self._tries.keys() - losses.keys():
            self._tries.pop(host).end()
        for host in losses.keys() - self._tries.keys():
            self._tries[host] = _Tries(self._worker, host, self)
        hosts = listed(list(map(str, losses)))
        self.line.set(f"The connection to {hosts} was lost. The work goes on once it is back.")
        self.line.setToolTip(tooltip("\n".join(map(str, losses.values()))))
        self.setVisible(bool(losses))

    def _try_now(self) -> None:
        for tries in self._tries.values():
            tries.ask()

    def _give_up(self) -> None:
        for host, loss in self._worker.losses.items():
            self._worker.end_waiting(host, loss)


class _Tries(QObject):
    def __init__(self, worker: Worker, host: Host, parent: QObject) -> None:
        super().__init__(parent)
        self._worker, self._host, self._channel = worker, host, Channel(worker, self)
        self._channel.answered.connect(self._go_on)
        self._channel.failed.connect(self._fail)
        self._timer = QTimer(self, singleShot=True, interval=_FIRST_PAUSE_MS)
        self._timer.timeout.connect(self.ask)
        self._timer.start()

    def ask(self) -> None:
        if not self._channel.busy:
            self._channel.send(Reach(self._host))

    def end(self) -> None:
        self._timer.stop()
        self._channel.drop()
        self.deleteLater()

    def _go_on(self) -> None:
        self._worker.end_waiting(self._host, None)

    def _fail(self, error: Error) -> None:
        """A login that was refused is not tried again unasked, as that can lock an account."""
        if isinstance(error, Lost):
            self._timer.start(min(2 * self._timer.interval(), _LONGEST_PAUSE_MS))
        else:
            self._worker.end_waiting(self._host, error)
