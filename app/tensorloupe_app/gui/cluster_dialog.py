"""The dialog that names the Dask scheduler on which scans run."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QDialog, QDialogButtonBox, QGridLayout, QWidget

from tensorloupe.engine.cluster.runner import Cluster
from tensorloupe.engine.job import Job
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import counted, printable
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.widgets import Field, button, label
from tensorloupe_app.gui.worker import Channel, Worker

if TYPE_CHECKING:
    from tensorloupe_app.gui.window import Window

_Button = QDialogButtonBox.StandardButton
_HINT = (
    "Scans, comparisons and the steps of a run are measured by the workers of this Dask scheduler, "
    "which must see the same files. The tensor that you look at is always read here."
)
_EMPTY = "With no address, everything is measured on this machine."


def edit_cluster(window: "Window") -> None:
    """It holds for the work that starts from now on, and for the next run."""
    dialog = ClusterDialog(window, window.worker, window.settings.scheduler)
    if dialog.exec():
        window.settings.scheduler = dialog.address
        window.worker.use_cluster(dialog.address)
    dialog.deleteLater()


@dataclass(frozen=True)
class TryCluster(Request):
    """Answers with a sentence about its workers."""

    address: str

    def run(self, job: Job) -> Iterator[str]:
        with closing(Cluster(self.address)) as cluster:
            link = cluster.connect(job)
        yield f"Ready: {counted(link.workers, 'worker')} with {counted(link.threads, 'thread')}."


class ClusterDialog(QDialog):
    def __init__(self, parent: QWidget, worker: Worker, address: str) -> None:
        super().__init__(parent)
        self.setWindowTitle("Cluster")
        self.field = Field("Scheduler", "tcp://host:8786")
        self.field.setText(address)
        self.field.setMinimumWidth(44 * self.fontMetrics().horizontalAdvance("0"))
        self.field.textChanged.connect(self._reset)
        self.trial = button("Test", self._try)
        self.trial.setAutoDefault(False)
        self.outcome, self.fault = label(style="muted", wrap=True), label(style="error", wrap=True)
        self.buttons = QDialogButtonBox(_Button.Ok | _Button.Cancel)
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)

        grid = QGridLayout(self)
        grid.setContentsMargins(16, 16, 16, 12)
        grid.setVerticalSpacing(10)
        grid.addWidget(label(_HINT, wrap=True), 0, 0, 1, 3)
        for at, widget in enumerate((label("Scheduler"), self.field, self.trial)):
            grid.addWidget(widget, 1, at)
        for told in (self.outcome, self.fault):
            told.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
            grid.addWidget(told, 2, 0, 1, 3)
        grid.addWidget(self.buttons, 3, 0, 1, 3)

        self._channel = Channel(worker, self)
        self._channel.answered.connect(self._tell)
        self._channel.failed.connect(self._fail)
        self.finished.connect(self._channel.drop)
        self._reset()

    @property
    def address(self) -> str:
        return self.field.text().strip()

    def _reset(self) -> None:
        self._channel.drop()
        self.trial.setEnabled(bool(self.address))
        self._tell(_EMPTY)

    def _try(self) -> None:
        self._tell("Connecting…")
        self._channel.send(TryCluster(self.address))

    def _tell(self, sentence: str) -> None:
        self.outcome.setText(sentence)
        self.fault.clear()

    def _fail(self, error: Error) -> None:
        self.outcome.clear()
        self.fault.setText(printable(str(error)))
