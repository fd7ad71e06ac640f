"""The work behind one page: opening its sources, measuring them, and noticing that they change."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QWidget

from tensorloupe.checks.thresholds import DEFAULTS, Thresholds
from tensorloupe.comparison.rule_files.rules import FaultyRule, PairRule, Rules, swapped
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Ambiguous, Error, SourceChanged, Unavailable
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.names import no_such_name
from tensorloupe.tensor.regions import Index
from tensorloupe_app.gui.requests import sheets
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.session.fetch_policy import FetchPolicy
from tensorloupe_app.gui.session.selection import Selection
from tensorloupe_app.gui.session.steps.base import State, StepSource
from tensorloupe_app.gui.session.surveyor import Surveyor
from tensorloupe_app.gui.session.trail import Trail
from tensorloupe_app.gui.sheets import costs
from tensorloupe_app.gui.sheets.browse import BrowseSheet
from tensorloupe_app.gui.sheets.compare import CompareSheet
from tensorloupe_app.gui.sheets.sheet import Batch, Conclusion, Sheet, Side

# The scan loads numba, which is left until the tree has been painted.
_SCAN_DELAY_MS = 60


class Session(Selection):
    """Its `steps` bring the sheets, and its policy says how much of them is read unasked."""

    state_changed = Signal()
    figures_changed = Signal()
    values_changed = Signal()
    """The same rows hold other values, as at another step."""
    tokens_changed = Signal()
    refused = Signal(str)

    def __init__(self, worker: Worker, steps: StepSource, policy: FetchPolicy) -> None:
        super().__init__(worker)
        self.steps, self.cursor, self._policy = steps, steps.cursor, policy
        self.rules = Rules()
        self.listing = sheets.Listing()
        self.thresholds = DEFAULTS
        self.faults: dict[PairRule, FaultyRule] = {}
        """The rules that do not fit the sources, and are left out."""
        self.state: State = "opening"
        self.trouble = ""
        self.choices: Sequence[str] = ()
        """What the folder holds, if it could not be opened because those are several."""
        self.not_found = ""
        """A sentence, if the tensor that was asked for by name is not there."""
        self.tokens: tuple[str, ...] | None = None
        self._wanted: str | None = None
        self._insists = True
        """Whether it is worth saying that the wanted tensor is not there."""

        self._opener = self.channel(self)
        self._opener.answered.connect(self.take_sheet)
        self._scanner, self._recaller = self.channel(self), self.channel(self)
        self._recaller.answered.connect(self._absorb)
        self._measurer, self._sampler, self._glancer = (self.channel(self) for _ in range(3))
        for channel in (self._scanner, self._measurer, self._sampler, self._glancer):
            channel.answered.connect(self._absorb)
        for channel in (self._opener, self._scanner):
            channel.failed.connect(self.stop)
            channel.cancelled.connect(self.stop)
        self._tokenizer = self.channel(self)
        self._tokenizer.answered.connect(self._take_tokens)
        self._checker = self.channel(self)

        self._scan_timer = QTimer(self, singleShot=True, interval=_SCAN_DELAY_MS)
        self._scan_timer.timeout.connect(self.scan)
        self._check_timer = QTimer(self, interval=steps.poll_ms)
        self._check_timer.timeout.connect(self._check_unless_draining)
        self.surveyor, self.trail = Surveyor(self, is_wanted=steps.IS_STILL), Trail(self)
        steps.setParent(self)
        steps.serve(self)

    @property
    def sources(self) -> tuple[Source, ...]:
        """Of the values that are shown."""
        return self.steps.shown

    @property
    def choice(self) -> str | None:
        """The tensor that is chosen, or is to be once there is a sheet."""
        return self.stored_name or self._wanted

    @property
    def can_run_both(self) -> bool:
        """Whether it compares two whole models that lie on this machine."""
        is_pair = isinstance(self.sheet, CompareSheet)
        return is_pair and all(each.kind == "path" and not each.prefix for each in self.sources)

    @property
    def obstacle(self) -> str:
        """Why no value of the chosen tensor can be read, if that is known beforehand."""
        stale = "The file has changed, so no more is read from it. Reload to go on."
        return stale if self.state == "stale" else self.steps.obstacle

    def withheld(self, sides: Iterable[Side]) -> int:
        """The bytes of these parts of the chosen tensor, if too many to fetch unasked; or 0."""
        if self.sheet is None or self.row is None:
            return 0
        is_scanned = self.state in ("scanning", "complete")
        return self._policy.withheld(self.sheet, self.row, sides, is_scanned=is_scanned)

    @property
    def withheld_of_choice(self) -> int:
        sheet, row = self.sheet, self.row if self._policy.is_remote else None
        return self.withheld(sheet.sides(row)) if sheet and row is not None else 0

    def cost_of_scan(self) -> int:
        """Each step is taken to be of one size."""
        return costs.cost_of_scan(self.sheet) * self.steps.count if self.sheet else 0

    def fetch_choice(self) -> None:
        if self.sheet and self.row is not None:
            self._policy.allow(self.sheet.names[self.row])
            self.note_renewal()

    @property
    def is_on_screen(self) -> bool:
        page = self.parent()
        return isinstance(page, QWidget) and page.isVisible() and not page.window().isMinimized()

    @property
    def is_free_to_renew(self) -> bool:
        """New values would spoil a picture that is under way, or a drag."""
        channels = (self.parent() or self).findChildren(Channel)
        return not (QGuiApplication.mouseButtons() or any(c.is_at_work for c in channels))

    def channel(self, owner: QObject) -> Channel:
        """A channel to the worker, on which a changed file is noticed."""
        channel = Channel(self.worker, owner)
        channel.failed.connect(self._notice_change)
        return channel

    def open(self, select: str | None = None, key: str = "") -> None:
        """Open the sources, or open them again. Nothing of the old figures stays."""
        select = self.steps.reset(select)
        self.key = key if select else self.key
        self._wanted, self._insists = select or self.choice, True
        self.close()
        self.sheet = self.row = self.scope = self.target = self.shown = self.tokens = None
        self.not_found, self.faults = "", {}
        self.set_state("opening")
        self.sheet_changed.emit()
        self.selection_changed.emit()
        self.steps.open()

    def open_with(self, request: Request) -> None:
        """Its answer is `Opened`, and gives the first sheet."""
        self._opener.send(request)

    def reload(self) -> None:
        if self._may_open_again():
            self.open()

    def _may_open_again(self) -> bool:
        if loss := self.sheet is not None and self.steps.loss:
            self.refused.emit(f"{loss}, so nothing is read again. The page keeps what it has.")
        return not loss

    def swap(self) -> None:
        if not (self.sheet and len(self.sheet.snapshots) == 2 and self._may_open_again()):
            return
        pairing = self.sheet.pairing if isinstance(self.sheet, CompareSheet) else None
        self.steps.given = self.steps.shown = self.sources[::-1]
        self.set_rules(swapped(self.rules, pairing))

    def set_rules(self, rules: Rules) -> None:
        """Compare anew. The chosen tensor stays chosen, unless the rules leave it out."""
        if self._may_open_again():
            self.rules = rules
            self.open()
        self._insists = False

    def set_listing(self, listing: sheets.Listing) -> None:
        """A weight stays chosen as its codes."""
        sheet, name = self.sheet, self.stored_name
        entry = sheet.snapshots[0].entries.get(name or "") if sheet else None
        self.listing = listing
        if self.steps.IS_STILL:
            self.open(entry.decoded_from[0] if entry and entry.decoded_from else None)

    def set_thresholds(self, thresholds: Thresholds) -> None:
        """Judge anew what has been measured. A comparison has rules of its own."""
        self.thresholds = thresholds
        if isinstance(self.sheet, BrowseSheet):
            self.sheet.thresholds = thresholds
            if self.state in ("scanning", "complete"):
                self.scan()
        self.state_changed.emit()

    def close(self) -> None:
        self._halt()
        for snapshot in self.sheet.snapshots if self.sheet else ():
            snapshot.close()
        self.steps.close()

    def scan(self) -> None:
        """Get the figures of every row that has none."""
        if not self._policy.scans:
            self.steps.read_figures()
        elif self.sheet:
            was_withheld = self.withheld_of_choice
            self._policy.allow_scan()
            self._recaller.drop()
            self.set_state("scanning")
            self._scanner.send(sheets.Scan(self.sheet))
            if was_withheld:
                self.fetch_choice()

    def check_files(self) -> None:
        """And look for later steps."""
        if self.steps.HAS_FILES and self.sheet and not self._checker.busy:
            self._checker.send(sheets.CheckFiles(self.sheet))
        self.steps.poll()

    def _check_unless_draining(self) -> None:
        if not self.worker.is_draining:
            self.check_files()

    def sample(self, rows: list[int]) -> None:
        """Ask for sampled figures of the rows that are in view."""
        if self.sheet is None or self.state == "stale" or not self._policy.samples:
            return
        if missing := tuple(row for row in rows if row not in self.sheet.glances):
            self._sampler.send(sheets.Sample(self.sheet, missing))

    def want_tokens(self) -> None:
        sheet, row = self.sheet, self.row
        if sheet is None or row is None or self.tokens is not None or self._tokenizer.busy:
            return
        if sheet.IS_MODEL and self._policy.reads_tokenizer_for(sheet, row):
            self._tokenizer.send(sheets.ReadTokens(sheet))

    def read_tokens(self, path: Path) -> None:
        if self.sheet:
            self._tokenizer.send(sheets.ReadTokens(self.sheet, path))

    def choose(self, row: int | None, target: Index | None = None, key: str | None = None) -> None:
        is_other = row != self.row
        self.worker.activity.wake()  # The panels have much to do.
        super().choose(row, target, key)
        if is_other:
            self._measurer.drop()
        if is_other and self.not_found:
            self.not_found = ""
            self.state_changed.emit()

    def show_finding(self, finding: Finding) -> None:
        self.steps.show_finding(finding)

    def step(self, direction: int, order: Array | None = None) -> None:
        """In a run, to the step of that tensor's gravest finding too."""
        super().step(direction, order)
        if self.sheet and self.row is not None:
            self.cursor.go_to_finding_about(self.sheet.names[self.row], self.sheet.findings)

    def take_sheet(self, opened: sheets.Opened) -> None:
        self.sheet = sheet = opened.sheet
        self._policy.begin(sheet)
        if isinstance(sheet, BrowseSheet):
            sheet.thresholds = self.thresholds
        self.faults = {fault.rule: fault for fault in opened.faults}
        self.sheet_changed.emit()
        self.refilter()
        self.set_state("waiting" if self._policy.is_remote else "scanning")
        self._choose_wanted(sheet, self.key)
        if self._policy.recalls:
            self._recaller.send(sheets.Recall(sheet))
        elif not self._policy.is_remote:
            self._scan_timer.start()
        self._check_timer.start()

    def _choose_wanted(self, sheet: Sheet, key: str) -> None:
        if sheet.is_provisional:
            return
        wanted, self._wanted = self._wanted, None
        if wanted in sheet.row_of:
            self.choose(sheet.row_of[wanted], key=key)
        elif wanted is not None and self._insists:
            self.not_found = no_such_name(sheet.snapshots[0].name, wanted, sheet.names)
            self.state_changed.emit()
        elif self.steps.IS_STILL and len(sheet.snapshots) == len(sheet.names) == 1:
            self.choose(0, key=key or None)  # A map of one cell has nothing to show.

    def _absorb(self, answer: Batch | Conclusion | sheets.Glances) -> None:
        if self.sheet is None:
            return
        if isinstance(answer, Batch):
            self.sheet.absorb(answer)
        elif isinstance(answer, Conclusion):
            if answer.sheet:
                self.replace_sheet(answer.sheet)
            self.sheet.conclude(answer)
            self.set_state("complete")
            if self.hide_identical or answer.sheet:
                self.refilter()
        else:
            for row, glance in answer.by_row.items():
                self.sheet.absorb_glance(row, glance)
        self.figures_changed.emit()

    def replace_sheet(self, sheet: Sheet) -> None:
        """By one with other rows. The chosen tensor stays chosen, if it is among them."""
        chosen = self.sheet.names[self.row] if self.sheet and self.row is not None else None
        key = self.key
        for channel in (self._measurer, self._sampler, self._glancer, self._checker):
            channel.drop()
        self._filterer.drop()
        self.sheet = sheet
        self.row = self.scope = self.target = self.shown = None
        self.sheet_changed.emit()
        self.selection_changed.emit()
        self.choose(None if chosen is None else sheet.row_of.get(chosen), key=key or None)
        self._choose_wanted(sheet, key)

    def note_renewal(self) -> None:
        """The sheet has taken other values. The selection, the filter and every zoom stay."""
        for channel in (self._measurer, self._sampler, self._glancer, self._checker):
            channel.drop()
        self._measure_choice()
        self.values_changed.emit()
        self.figures_changed.emit()

    def note_figures(self) -> None:
        self.figures_changed.emit()

    def _take_tokens(self, vocabulary: sheets.Vocabulary) -> None:
        self.tokens = vocabulary.tokens
        if vocabulary.troubles:
            self.refused.emit(vocabulary.troubles[0])
        self.tokens_changed.emit()

    def _measure_choice(self) -> None:
        if self.sheet and self.row is not None and not self.obstacle:
            if self.row not in self.sheet.glances:
                self._glancer.send(sheets.Sample(self.sheet, (self.row,)))
            if not (self.sheet.exact[self.row] or self.withheld_of_choice):
                self._measurer.send(sheets.MeasureRow(self.sheet, self.row))

    def _settle(self) -> None:
        self.steps.note_choice()
        self._measure_choice()
        super()._settle()

    def stop(self, error: Error | None = None) -> None:
        self.choices = error.choices if isinstance(error, Ambiguous) else ()
        if self.state != "stale":
            cancelled = "The scan was cancelled." if self.sheet else "Opening was cancelled."
            self.set_state("stopped" if self.sheet else "failed", str(error or cancelled))

    def _notice_change(self, error: Error) -> None:
        if not isinstance(error, SourceChanged):
            return
        is_spoiled = self.steps.note_change(is_of_file=self.sender() is self._checker)
        if is_spoiled and self.sheet and not isinstance(error, Unavailable):
            self._halt()
            self.set_state("stale", str(error))

    def _halt(self) -> None:
        self._scan_timer.stop()
        self._check_timer.stop()
        for channel in self.findChildren(Channel):
            channel.drop()

    def set_state(self, state: State, trouble: str = "") -> None:
        self.state, self.trouble = state, trouble
        self.steps.note_state()
        self.state_changed.emit()
