"""The tab of several models: how they relate to the first, and to each other."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QModelIndex, Qt, Signal
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QMenu, QPushButton, QSplitter, QTabWidget, QWidget

from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe.tensor.text import byte_size, printable
from tensorloupe_app.gui.kit.widgets import Covered, Line, button, column, label, menu_text, row
from tensorloupe_app.gui.pages.actions import Need
from tensorloupe_app.gui.panels.kin.plots import KinPlots
from tensorloupe_app.gui.panels.kin.tensors import TensorList
from tensorloupe_app.gui.panels.notices import ExportNotice
from tensorloupe_app.gui.panels.verdict import Verdict
from tensorloupe_app.gui.requests.kin import HaveSteps, Relate
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.sheets.cells import Heading
from tensorloupe_app.gui.sheets.kin import KinSheet
from tensorloupe_app.gui.tables.table import Table
from tensorloupe_app.gui.titles import short_names

_MOST_ROWS = 7


class SurveyPage(QWidget):
    wanted = Signal(object, object)
    """With one or two sources for a page of their own, and the tensor to choose there."""
    action_asked = Signal(str)
    steps_found = Signal()
    """Its sources are a run's, and it was opened only to find that out."""
    surveyed = Signal()
    told = Signal(str)
    changed = Signal()

    def __init__(self, worker: Worker, sources: tuple[Source, ...], select: str | None) -> None:
        super().__init__()
        self.sources, self.choice = sources, select
        self.imatrix: Path | None = None
        self.sheet: KinSheet | None = None
        self.slot: int | None = None
        self.trouble = ""
        self._may_fetch = self._awaits_leave = False
        self._asked_imatrix: Path | None = None

        self.notice, self.remedy = label(wrap=True), button("", self._remedy)
        self._banner = row(self.notice, self.remedy, margins=(10, 5, 8, 5), grow=0)
        self._banner.setObjectName("banner")
        self.exports, self.tensors, self.stage = (
            ExportNotice(worker),
            TensorList(worker),
            KinPlots(),
        )
        self.models, self.findings = Table("Models"), Table("Findings")
        self.models.stretch_limits = self.findings.stretch_limits = 10, 1000
        self.findings.horizontalHeader().hide()
        self.lists = QTabWidget()
        self.lists.setAccessibleName("Lists")
        self.lists.addTab(self.models, "Descent")
        self.lists.addTab(self.findings, "Findings")
        self.command = button("Copy the llama-quantize command", self._copy_command)
        self.lists.setCornerWidget(row(self.command, margins=(0, 0, 8, 2)))
        self.verdict, self.heading = Verdict(), Line("title")
        self.back = button("Whole models", self.show_whole_model)
        self.base, self.weigher = QPushButton("Base"), self._button("", "Importance matrix…")
        self.base.setMenu(QMenu(self.base))
        self.base.menu().aboutToShow.connect(self._offer_bases)
        self.as_history = self._button("As a history", "Open these as a history")
        self._lay_out()

        self._asker, self._surveyor = Channel(worker, self), Channel(worker, self)
        self._asker.answered.connect(self._take_steps)
        self._surveyor.answered.connect(self._take)
        for channel in (self._asker, self._surveyor):
            channel.failed.connect(self._stop)
            channel.cancelled.connect(self._stop)
        self.tensors.chosen.connect(self._choose_tensor)
        self.stage.pair_chosen.connect(self._open_pair)
        self.stage.view_changed.connect(self.changed)
        self.models.clicked.connect(self._click_model)
        self.models.activated.connect(self._activate_model)

    def _button(self, text: str, action: str) -> QPushButton:
        return button(text, lambda: self.action_asked.emit(action))

    def _lay_out(self) -> None:
        buttons = self.base, self.weigher, self.as_history
        header = row(self.back, self.heading, *buttons, margins=(10, 4, 8, 4), spacing=6)
        header.setObjectName("header")
        header.setFixedHeight(self.tensors.header.sizeHint().height())
        self._down, across, main = QSplitter(Qt.Orientation.Vertical), QSplitter(), QWidget()
        column(main, header, self.verdict, self._down).setStretch(2, 1)
        for splitter, parts in (
            (self._down, (self.stage, self.lists)),
            (across, (self.tensors, main)),
        ):
            for part in parts:
                splitter.addWidget(part)
            splitter.setChildrenCollapsible(False)
        self._down.setStretchFactor(0, 1)
        across.setStretchFactor(1, 1)
        across.setSizes([340, 900])
        self.cover = Covered(across, surface=False)
        column(self, self._banner, self.exports, self.cover).setStretch(2, 1)

    @property
    def title(self) -> str:
        return f"{short_names(self.sources)[0]} and {len(self.sources) - 1} more"

    @property
    def summary(self) -> str:
        return self.sheet.summary() if self.sheet else ""

    @property
    def snapshots(self) -> tuple[Snapshot, ...]:
        return self.sheet.snapshots if self.sheet else ()

    @property
    def needs_met(self) -> set[Need]:
        return {"tab", "survey", "figures", "report"} if self.sheet else {"tab", "survey"}

    def holds(self, path: Path) -> bool:
        return self.imatrix is not None and path.resolve() == self.imatrix.resolve()

    def open_unless_steps(self) -> None:
        self._say("", "")
        self._asker.send(HaveSteps(self.sources))

    def reload(self) -> None:
        self.weigh_by(self.imatrix)

    def weigh_by(self, imatrix: Path | None) -> None:
        """What is shown stays until the new figures come, and if the matrix does not fit."""
        self._asked_imatrix = imatrix
        self._asker.drop()
        self._say("", "")
        self._surveyor.send(Relate(self.sources, imatrix, self._may_fetch))

    def set_base(self, number: int) -> None:
        others = self.sources[:number] + self.sources[number + 1 :]
        self.sources, self.sheet = (self.sources[number], *others), None
        self.reload()

    def show_whole_model(self) -> None:
        self.tensors.unmark()
        self.choose(None)

    def choose(self, slot: int | None) -> None:
        if sheet := self.sheet:
            self.slot, self.choice = slot, None if slot is None else sheet.names[slot]
            self.heading.set(self.choice or sheet.headline)
            self.back.setVisible(slot is not None)
            self.models.show_rows(*sheet.models(slot))
            self.stage.show_sheet(sheet, slot)
            self.changed.emit()

    def _choose_tensor(self, slot: int) -> None:
        """Only the matrices can show one."""
        if self.stage.tabs.currentWidget() is not self.stage.cosines:
            self.stage.wanted_view = ""
        self.choose(slot)

    def refresh(self) -> None:
        if self.sheet:
            self.verdict.show_remarks(self.sheet.remarks)

    def shut(self) -> None:
        for channel in self.findChildren(Channel):
            channel.drop()

    def _take_steps(self, have_steps: bool) -> None:
        if have_steps:
            self.steps_found.emit()
        else:
            self.reload()

    def _take(self, sheet: KinSheet | int) -> None:
        if isinstance(sheet, int):
            told = "Not all of these lie on one machine, so their values must be fetched."
            self._say(told, f"Survey everything ({byte_size(sheet)})")
            self._awaits_leave = True
            return
        if self.sheet is None:
            rows = min(len(sheet.labels), _MOST_ROWS) + 3.2
            height = int(rows * self.models.verticalHeader().defaultSectionSize())
            self._down.setSizes([1, height])
        self.sheet, self.imatrix = sheet, self._asked_imatrix
        self.weigher.setText(
            menu_text(f"Weighted by {self.imatrix.name}" if self.imatrix else "Importance matrix…")
        )
        self.weigher.setVisible(bool(sheet.quantized or self.imatrix))
        self.command.setVisible(bool(sheet.advice))
        self.verdict.setVisible(bool(sheet.remarks))
        self.findings.show_rows((Heading("", 2), Heading("finding", 0)), found := sheet.findings())
        self.lists.setTabText(1, f"Findings ({len(found):,})" if found else "Findings")
        self.tensors.show_sheet(sheet)
        self.trouble = " ".join(sheet.survey.trouble)
        self._say(self.trouble, "Reload")
        self.refresh()
        self.choose(sheet.names.index(self.choice) if self.choice in sheet.names else None)
        self.surveyed.emit()

    def _stop(self, error: Error | None = None) -> None:
        self.trouble = str(error or "The survey was cancelled.")
        self._say(self.trouble, "Try again")

    def _say(self, message: str, remedy: str) -> None:
        self._awaits_leave = False
        self.notice.setText(printable(message))
        self.remedy.setText(remedy)
        self._banner.setVisible(bool(message))
        waiting = "Nothing has been measured." if message else f"Surveying {self.title}…"
        self.cover.say("" if self.sheet else waiting)
        self.changed.emit()

    def _remedy(self) -> None:
        self._may_fetch |= self._awaits_leave
        self.weigh_by(
            self.imatrix if self.sheet and not self._awaits_leave else self._asked_imatrix
        )

    def _offer_bases(self) -> None:
        menu = self.base.menu()
        menu.clear()
        for number, name in enumerate(self.sheet.labels if self.sheet else ()):
            action = menu.addAction(menu_text(name), partial(self.set_base, number))
            action.setCheckable(True)
            action.setChecked(not number)

    def _copy_command(self) -> None:
        if self.sheet and self.sheet.advice:
            QGuiApplication.clipboard().setText(printable(self.sheet.advice[1]))
            self.told.emit("Copied. Put your own files in place of IMATRIX, F16.gguf and OUT.gguf.")

    def _click_model(self, index: QModelIndex) -> None:
        if index.column() == 0 and self.sheet and self.isVisible():
            self._open_pair((0, self.sheet.tree[index.row()][0]))

    def _activate_model(self, index: QModelIndex) -> None:
        """By the keyboard. A double click has been taken as a click already."""
        if not QGuiApplication.mouseButtons():
            self._click_model(index.siblingAtColumn(0))

    def _open_pair(self, pair: tuple[int, int]) -> None:
        if self.sheet:
            sources = [self.sources[number] for number in dict.fromkeys(pair)]
            self.wanted.emit(sources, self.sheet.name_in(pair[0], self.slot))
