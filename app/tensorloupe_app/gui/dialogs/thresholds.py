"""The dialog in which thresholds are set and kinds of finding ignored."""

from PySide6.QtWidgets import QCheckBox, QDialog, QDialogButtonBox, QGridLayout, QWidget

from tensorloupe.checks.thresholds import DEFAULTS, KINDS, SETTABLE, Thresholds
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe_app.gui.kit.widgets import Field, label
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.settings import Settings

_Button = QDialogButtonBox.StandardButton


def edit_thresholds(window: QWidget, settings: Settings) -> None:
    """They hold for every page, and for the next run."""
    dialog = ThresholdDialog(window, settings.thresholds)
    if dialog.exec():
        settings.thresholds = dialog.thresholds
        for session in window.findChildren(Session):
            session.set_thresholds(dialog.thresholds)
    dialog.deleteLater()


class ThresholdDialog(QDialog):
    def __init__(self, parent: QWidget, thresholds: Thresholds) -> None:
        super().__init__(parent)
        self.setWindowTitle("Thresholds")
        self.thresholds = thresholds
        self.kinds: dict[str, QCheckBox] = {}
        self.fields: dict[str, Field] = {}
        self._grid = grid = QGridLayout(self)
        grid.setContentsMargins(16, 16, 16, 12)
        grid.setHorizontalSpacing(16)
        hint = "Untick a kind to ignore it. This holds for every model, but not for comparisons."
        grid.addWidget(label(hint, "muted", wrap=True), 0, 0, 1, 3)
        for kind, title in KINDS.items():
            self._add_kind(kind, title)
        self.fault = label(style="error", wrap=True)
        self.buttons = buttons = QDialogButtonBox(
            _Button.Ok | _Button.Cancel | _Button.RestoreDefaults
        )
        buttons.accepted.connect(self._try)
        buttons.rejected.connect(self.reject)
        buttons.button(_Button.RestoreDefaults).clicked.connect(self._restore)
        for widget in (self.fault, buttons):
            grid.addWidget(widget, grid.rowCount(), 0, 1, 3)
        self._show(thresholds)

    def _add_kind(self, kind: str, title: str) -> None:
        grid, row = self._grid, self._grid.rowCount()
        self.kinds[kind] = box = QCheckBox(title)
        box.setToolTip(kind)
        grid.addWidget(box, row, 0)
        names = [name for name, about in SETTABLE.items() if about["kind"] == kind]
        for at, name in enumerate(names, row):
            self.fields[name] = field = Field(name, f"{getattr(DEFAULTS, name):g}")
            field.setToolTip(name)
            field.setFixedWidth(14 * self.fontMetrics().horizontalAdvance("0"))
            box.toggled.connect(field.setEnabled)
            grid.addWidget(label(SETTABLE[name]["meaning"], "muted"), at, 1)
            grid.addWidget(field, at, 2)
        grid.setRowMinimumHeight(row, 7 * self.fontMetrics().height() // 4)

    def _restore(self) -> None:
        self._show(DEFAULTS)

    def _show(self, thresholds: Thresholds) -> None:
        for kind, box in self.kinds.items():
            box.setChecked(kind not in thresholds.ignored)
        for name, field in self.fields.items():
            field.setText(f"{getattr(thresholds, name):.15g}")
            field.setEnabled(SETTABLE[name]["kind"] not in thresholds.ignored)
        self.fault.clear()

    def _try(self) -> None:
        values = {name: field.text() for name, field in self.fields.items() if field.text().strip()}
        ignored = [kind for kind, box in self.kinds.items() if not box.isChecked()]
        try:
            self.thresholds = Thresholds.of(values, ignored)
        except Error as error:
            self.fault.setText(text.printable(str(error)))
            self.adjustSize()
        else:
            self.accept()
