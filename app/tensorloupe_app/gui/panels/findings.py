"""The list of findings. Choosing one goes to its tensor, and to its value."""

from collections.abc import Sequence

from PySide6.QtCore import QModelIndex, Signal

from tensorloupe.tensor.findings import Finding
from tensorloupe_app.gui.models.cells import SEVERITY_MARKS, Cell, Heading
from tensorloupe_app.gui.panels.table import Table
from tensorloupe_app.gui.session import Session
from tensorloupe_app.gui.widgets import Covered

_HEADINGS = (Heading("severity", 10), Heading("kind", 13), Heading("finding", 0))


class FindingsPanel(Covered):
    counted = Signal(int)

    def __init__(self, session: Session) -> None:
        self.table = Table("Findings")
        super().__init__(self.table)
        self._session = session
        self._findings: Sequence[Finding] = ()
        self._following = False
        self.table.selectionModel().currentRowChanged.connect(self._choose)
        self.table.clicked.connect(self._choose)
        for signal in (session.sheet_changed, session.figures_changed, session.state_changed):
            signal.connect(self._fill)
        session.selection_changed.connect(self._follow)

    def _fill(self) -> None:
        sheet = self._session.sheet
        findings = list(sheet.findings) if sheet else []
        if findings != self._findings:
            self._findings = findings
            self.table.show_cells(_HEADINGS, len(findings), lambda at, c: _cells(findings[at])[c])
            self.counted.emit(len(findings))
            self._follow()
        if findings or sheet is None:
            self.say("")
        elif self._session.state == "complete":
            self.say("No findings: every value has been read, and none is amiss.")
        else:
            self.say("No findings so far. Not every value has been read yet.")

    def _choose(self, index: QModelIndex) -> None:
        if index.isValid() and not self._following:
            self._following = True
            self._session.show_finding(self._findings[index.row()])
            self._following = False

    def _follow(self) -> None:
        sheet, row = self._session.sheet, self._session.row
        if self._following:
            return
        self._following = True
        self.table.clearSelection()
        if sheet and row is not None and sheet.finding_counts[row].any():
            name = sheet.stored_name(row)
            about = (at for at, f in enumerate(self._findings) if name in f.tensors)
            self.table.setCurrentIndex(self.table.cells.index(next(about, -1), 0))
        self._following = False


def _cells(finding: Finding) -> tuple[Cell, ...]:
    sign, tone = SEVERITY_MARKS[finding.severity]
    severity = Cell(f"{sign} {finding.severity}", finding.severity, tone)
    return severity, Cell(finding.kind, tone="muted"), Cell(finding.message)
