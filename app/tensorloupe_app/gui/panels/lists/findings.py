"""The list of findings. Choosing one goes to its tensor, and to its value."""

from collections.abc import Sequence

from PySide6.QtCore import QModelIndex, QTimer, Signal
from PySide6.QtWidgets import QWidget

from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.text import printable
from tensorloupe_app.gui.dialogs.thresholds import edit_thresholds
from tensorloupe_app.gui.kit.widgets import Covered, Line, button, column, label, row
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.sheets.cells import SEVERITY_MARKS, Cell, Heading
from tensorloupe_app.gui.tables.table import Table

_LONGEST_DETAIL = 600
_HEADINGS = (Heading("severity", 10), Heading("kind", 18), Heading("finding", 0))


class FindingsPanel(QWidget):
    counted = Signal(int)

    def __init__(self, session: Session, settings: Settings) -> None:
        super().__init__()
        self.table = Table("Findings")
        self._cover = Covered(self.table)
        self.caveat, self.adjust = Line("muted"), button("Thresholds…", self._adjust)
        self._footer = row(self.caveat, self.adjust)
        self.detail = label(wrap=True)
        """The chosen finding in full, since its row cuts off the cause."""
        self.unjudged = label(style="muted", wrap=True)
        for each in self.detail, self.unjudged:
            each.setContentsMargins(8, 4, 8, 0)
            each.setMinimumWidth(1)
        column(self, self._cover, self.detail, self.unjudged, self._footer).setStretch(0, 1)
        for part in self.detail, self.unjudged, self._footer:
            part.hide()
        self._settings = settings
        self._session = session
        self._findings: Sequence[Finding] = ()
        self._following = False
        self.table.selectionModel().currentRowChanged.connect(self._choose)
        self.table.selectionModel().selectionChanged.connect(self._spell_out)
        self.table.clicked.connect(self._choose)
        for signal in (session.sheet_changed, session.figures_changed, session.state_changed):
            signal.connect(self._fill)
        session.selection_changed.connect(self._follow)

    @property
    def message(self) -> str:
        return self._cover.message

    def _adjust(self) -> None:
        edit_thresholds(self.window(), self._settings)

    def _fill(self) -> None:
        self.caveat.set(self._session.thresholds.caveat)
        sheet = self._session.sheet
        self._footer.setVisible(sheet is not None and sheet.HAS_THRESHOLDS)
        unjudged = " ".join(sheet.conclusion.unjudged if sheet and sheet.conclusion else ())
        self.unjudged.setText(unjudged and _shortened(f"Not judged: {unjudged}"))
        self.unjudged.setVisible(bool(unjudged))
        findings = list(sheet.findings) if sheet else []
        if findings != self._findings:
            top, self._findings = self.table.verticalScrollBar().value(), findings
            self.table.show_cells(_HEADINGS, len(findings), lambda at, c: _cells(findings[at])[c])
            self.table.verticalScrollBar().setValue(top)
            self.counted.emit(len(findings))
            self._follow()
            self._spell_out()
        if findings or sheet is None:
            self._cover.say("")
        elif self._session.state != "complete":
            self._cover.say("No findings so far. Not every value has been read yet.")
        elif sheet.HAS_THRESHOLDS and self._session.thresholds.ignored:
            self._cover.say("No findings of the kinds that are not ignored.")
        elif unjudged:
            self._cover.say("No findings in what could be judged.")
        else:
            self._cover.say(sheet.NO_FINDINGS)

    def _spell_out(self) -> None:
        at = self.table.currentIndex().row() if self.table.selectionModel().hasSelection() else -1
        message = self._findings[at].message if 0 <= at < len(self._findings) else ""
        self.detail.setText(_shortened(message))
        self.detail.setVisible(bool(message))
        QTimer.singleShot(0, self, self._keep_in_view)  # Once the table has given up the room.

    def _keep_in_view(self) -> None:
        if self.table.selectionModel().hasSelection():
            self.table.scrollTo(self.table.currentIndex())

    def _choose(self, index: QModelIndex) -> None:
        if index.isValid() and not self._following:
            self._following = True
            self._session.show_finding(self._findings[index.row()])
            self._following = False

    def _follow(self) -> None:
        sheet, chosen = self._session.sheet, self._session.row
        if self._following:
            return
        self._following = True
        self.table.clearSelection()
        if sheet and chosen is not None and sheet.finding_counts[chosen].any():
            name = sheet.stored_name(chosen)
            about = (at for at, f in enumerate(self._findings) if name in f.tensors)
            self.table.setCurrentIndex(self.table.cells.index(next(about, -1), 0))
        self._following = False


def _shortened(message: str) -> str:
    return printable(message[:_LONGEST_DETAIL]) + "…" * (len(message) > _LONGEST_DETAIL)


def _cells(finding: Finding) -> tuple[Cell, ...]:
    sign, tone = SEVERITY_MARKS[finding.severity]
    severity = Cell(f"{sign} {finding.severity}", finding.severity, tone)
    return severity, Cell(finding.kind, tone="muted"), Cell(finding.message)
