"""The dialog that names the Dask scheduler on which scans run."""

from PySide6.QtWidgets import QDialog, QDialogButtonBox, QGridLayout, QWidget

from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import printable
from tensorloupe_app.gui.kit.widgets import Field, button, label
from tensorloupe_app.gui.requests.discovery import TryCluster
from tensorloupe_app.gui.requests.worker import Channel, Worker

_Button = QDialogButtonBox.StandardButton
_HINT = (
    "Scans, comparisons and the steps of a run are measured by the workers of this Dask scheduler, "
    "which must see the same files. The tensor that you look at is always read here."
)
_EMPTY = "With no address, everything is measured on this machine."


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
