"""Lines above a page: other versions, codes, what fetching would cost, an export's trouble."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu, QPushButton, QWidget

from tensorloupe.report.export.outcome import Exported
from tensorloupe.report.export.writer import Order
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import byte_size, printable
from tensorloupe_app.gui.kit.widgets import Line, button, column, label, menu_text, row
from tensorloupe_app.gui.requests.export import Export
from tensorloupe_app.gui.requests.start import FindBase
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.titles import short_names


class VersionNotice(QWidget):
    """Says which version a folder gave, and offers the others."""

    chosen = Signal(object)
    """The page's sources, with another version in place of one."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.line = Line("muted")
        self.chooser = QPushButton("Other versions")
        self.menu = QMenu(self.chooser)
        self.chooser.setMenu(self.menu)
        bar = row(self.line, self.chooser, button("Dismiss", self.hide), grow=0)
        bar.setObjectName("header")
        column(self, bar)
        self.hide()
        session.sheet_changed.connect(self._show)

    def _show(self) -> None:
        sheet = self._session.sheet
        snapshots = sheet.snapshots if sheet else ()
        self.menu.clear()
        told = []
        for side, snapshot in enumerate(snapshots):
            if not snapshot.alternatives:
                continue
            lead = f"{'AB'[side]}: " if len(snapshots) > 1 else ""
            told += [lead + f.message for f in snapshot.findings if f.kind == "choice"]
            others = list(map(Source.of, snapshot.alternatives))
            for source, name in zip(others, short_names(others), strict=True):
                self.menu.addAction(menu_text(lead + name), partial(self._open, side, source))
        self.line.set("   ".join(told))
        self.setVisible(bool(told))

    def _open(self, side: int, source: Source) -> None:
        sources = list(self._session.sources)
        sources[side] = source
        self.chosen.emit(sources)


class ModelNotice(QWidget):
    """Says that weights are decoded, with a switch to their codes; or offers an adapter's base."""

    wanted = Signal(object)
    """With the sources to compare."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.line = Line("muted")
        self.switch = button("", self.toggle_codes)
        self.base = button("Compare with its base", self._find_base)
        bar = row(self.line, self.switch, self.base, margins=(10, 3, 8, 3), grow=0)
        bar.setObjectName("header")
        column(self, bar)
        self.hide()
        self._finder = Channel(session.worker, self)
        self._finder.answered.connect(self._open_base)
        session.surveyor.changed.connect(self._show)

    def toggle_codes(self) -> None:
        listing = self._session.listing
        self._session.set_listing(listing._replace(decoded=not listing.decoded))

    def _show(self) -> None:
        if (survey := self._session.surveyor.survey) is None:
            return
        is_decoded = self._session.listing.decoded
        if survey.base:
            self.line.set(f"This is an adapter for {survey.base}.")
        elif is_decoded:
            self.line.set("Quantized weights are shown decoded, as the model computes with them.")
        else:
            self.line.set("These are the stored codes and scales, not the weights.")
        self.switch.setText("Show the codes" if is_decoded else "Show the weights")
        self.switch.setVisible(survey.has_codes)
        self.base.setVisible(bool(survey.base))
        self.setVisible(survey.has_codes or bool(survey.base))

    def _find_base(self) -> None:
        if survey := self._session.surveyor.survey:
            self._finder.send(FindBase(survey.base))

    def _open_base(self, base: str) -> None:
        self.wanted.emit([base, *self._session.sources])


class ExportNotice(QWidget):
    """Runs exports. What needs more than a glance stays here until it is dismissed."""

    told = Signal(str)

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self._worker = worker
        self.line = label(wrap=True)
        banner = row(self.line, button("Dismiss", self.hide), margins=(10, 5, 8, 5), grow=0)
        banner.setObjectName("banner")
        column(self, banner)
        self.hide()

    def start(self, order: Order) -> None:
        self.hide()
        channel = Channel(self._worker, self)  # Its own, so that a second export cancels nothing.
        channel.answered.connect(self._finish)
        channel.failed.connect(self._fail)
        channel.cancelled.connect(lambda: self.told.emit("The export was cancelled."))
        channel.send(Export(order))

    def _finish(self, exported: Exported) -> None:
        self.told.emit(exported.summary)
        overflow = [exported.overflow.message] if exported.overflow else []
        if warnings := [*overflow, *exported.trouble]:
            self.say(" ".join([exported.summary, *warnings]))

    def _fail(self, error: Error) -> None:
        self.say(str(error))

    def say(self, message: str) -> None:
        self.line.setText(printable(message))
        self.setVisible(bool(message))


class FetchNotice(QWidget):
    """Offers what a page does by itself for local files, with the bytes that it takes."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._whole = 0
        self.line = Line("muted")
        self.tensor = button("", session.fetch_choice)
        self.everything = button("", session.scan)
        bar = row(self.line, self.tensor, self.everything, grow=0)
        bar.setObjectName("header")
        column(self, bar)
        self.hide()
        session.state_changed.connect(self._count)
        for signal in (session.state_changed, session.selection_changed, session.values_changed):
            signal.connect(self._show)

    def _count(self) -> None:
        self._whole = self._session.cost_of_scan() if self._session.state == "waiting" else 0

    def _show(self) -> None:
        session = self._session
        is_waiting, is_pair = session.state == "waiting", len(session.sources) == 2
        withheld = 0 if session.state == "stale" else session.withheld_of_choice
        self.line.set(
            "This is large, so only a sample and what you zoom in on are fetched."
            if withheld
            else "This is remote, so only the tensors that you choose are fetched."
        )
        self.tensor.setText(f"Fetch this {'pair' if is_pair else 'tensor'} ({byte_size(withheld)})")
        self.tensor.setVisible(bool(withheld))
        verb = "Compare" if is_pair else "Scan"
        self.everything.setText(f"{verb} everything ({byte_size(self._whole)})")
        self.everything.setVisible(is_waiting)
        self.setVisible(is_waiting or bool(withheld))
