"""The open pages, and what they share: the worker, the settings, the status bar and kept steps."""

import os
from collections.abc import Callable, Sequence

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import (
    QGuiApplication,
)
from PySide6.QtWidgets import (
    QStackedWidget,
    QWidget,
)

from tensorloupe.api.sources import Source
from tensorloupe.history.saves.search import are_steps
from tensorloupe.live.wire.names import is_live, parse
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app import demo
from tensorloupe_app.gui.kit.theme import Scheme, apply_theme, theme_for
from tensorloupe_app.gui.kit.widgets import button, column
from tensorloupe_app.gui.pages.live import LivePage, RefreshingPage
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.pages.run import RunPage
from tensorloupe_app.gui.pages.start import Welcome
from tensorloupe_app.gui.panels.overview import OverviewPanel
from tensorloupe_app.gui.process.parts import PARTS
from tensorloupe_app.gui.requests.charts import LoadCharts
from tensorloupe_app.gui.requests.kept_steps import FOLDER as KEPT_FOLDER
from tensorloupe_app.gui.requests.runs import Kind, Recognise
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.session.checkpoints import RunSession
from tensorloupe_app.gui.session.latest import RefreshingSession
from tensorloupe_app.gui.session.series import LiveSession
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.shell.exporter import TableExporter
from tensorloupe_app.gui.shell.keeper import Keeper
from tensorloupe_app.gui.shell.needs import Need, needs_met
from tensorloupe_app.gui.shell.status import StatusBar
from tensorloupe_app.gui.shell.tabs import Tabs
from tensorloupe_app.gui.titles import lasting_name

_PASSING = (demo.FOLDER_PREFIX, KEPT_FOLDER)  # These folders go when the window closes.
_WELCOMING = ("Open file…", "Open folder…", "Open URL…", "Attach…")
# pyqtgraph is imported once the window has been painted, and before a chart is likely to be wanted.
_LOAD_CHARTS_MS = 1500


class Workspace(QWidget):
    changed = Signal()
    """The page in front, or something of it that the title or the menus show."""
    action_asked = Signal(str)
    """With the name of a menu's action, for which a button here stands."""

    def __init__(self, settings: Settings, window: QWidget) -> None:
        super().__init__(window)
        self.settings = settings
        self.worker: Worker = Worker(self)
        self.worker.use_cluster(settings.scheduler)
        self.status = StatusBar(self.worker)
        self.exporter = TableExporter(self.worker, self)
        self.exporter.told.connect(self.status.tell)
        self.exporter.failed.connect(self.warn)

        self.welcome = Welcome(*(button(name, self._asker(name)) for name in _WELCOMING))
        self.welcome.chosen.connect(self._open_recent)
        self.tabs: Tabs = Tabs()
        self.tabs.currentChanged.connect(self._show_page)
        self._stack = QStackedWidget()
        self._stack.addWidget(self.welcome)
        self._stack.addWidget(self.tabs)

        self.keeper = Keeper(self.worker)
        self.keeper.told.connect(self.status.tell)
        self.keeper.changed.connect(self._show_page)
        self.keeper.wanted.connect(self.open)
        column(self, self._stack, self.keeper).setStretch(0, 1)

        QGuiApplication.styleHints().colorSchemeChanged.connect(self._apply_scheme)
        self._show_page()
        QTimer.singleShot(_LOAD_CHARTS_MS, self, self._load_charts)

    @property
    def needs_met(self) -> set[Need]:
        return needs_met(self.page if self.pages else None, has_kept=bool(self.keeper.kept))

    @property
    def pages(self) -> list[Page]:
        return self.tabs.pages

    @property
    def page(self) -> Page:
        """The one in front. Only actions that need a page are enabled while there is one."""
        return self.pages[self.tabs.currentIndex()]

    @property
    def run_page(self) -> RunPage:
        """The one in front, for the actions that need a run."""
        assert isinstance(self.page, RunPage)
        return self.page

    @property
    def snapshots(self) -> tuple[Snapshot, ...]:
        sheets = (page.session.sheet for page in self.pages)
        return tuple(snapshot for sheet in sheets if sheet for snapshot in sheet.snapshots)

    @property
    def is_settled(self) -> bool:
        """Whether no work runs, and none is about to be asked for. With a live page, only a
        worker that is `draining` is sure to get there."""
        timers = (timer for page in self.pages for timer in page.findChildren(QTimer))
        return self.worker.idle and not any(t.isSingleShot() and t.isActive() for t in timers)

    def open(self, sources: Sequence[Source], select: str | None = None) -> Page:
        """One source, the comparison of two, or more as the steps of a run, on a new page.

        If a path turns out to be a run's or a recording, another page takes that one's place.
        """
        paths = _paths(sources)
        if len(paths) > 2:
            return self.open_run(paths, select)
        if len(sources) != 1 or not paths:
            return self.open_plain(sources, select)
        if is_live(paths[0]):
            _, part, prefix = parse(paths[0])
            is_whole = part in PARTS and not prefix
            return self.open_live(paths[0], select) if is_whole else self.open_plain(paths, select)
        page = self._add_plain(sources)
        page.show_state()
        asker = Channel(self.worker, page)
        asker.answered.connect(self._take_kind)
        asker.send(Recognise(paths[0], select))
        return page

    def open_plain(self, sources: Sequence[Source], select: str | None = None) -> Page:
        """One source as a snapshot, or two compared."""
        page = self._add_plain(sources)
        page.session.open(select)
        return page

    def open_run(self, paths: Sequence[str], select: str | None = None) -> RunPage:
        """A folder, or a list of checkpoints, as a history."""
        self.tabs.save_layouts()
        return self._add_run(RunPage(RunSession(self.worker, tuple(paths)), self.settings), select)

    def open_live(self, source: str, select: str | None = None) -> RunPage:
        """A process, or a recording of one."""
        self.tabs.save_layouts()
        page = LivePage(LiveSession(self.worker, source), self.settings)
        page.keep_asked.connect(self._asker("Keep this step"))
        return self._add_run(page, select)

    def _add_run(self, page: RunPage, select: str | None) -> RunPage:
        page.wanted.connect(self.open_plain)
        page.told.connect(self.status.tell)
        self._add(page)
        page.session.open(select)
        return page

    def _take_kind(self, kind: Kind) -> None:
        page = next(page for page in self.pages if page is self.sender().parent())
        if not (kind.is_run or kind.is_recording):
            page.session.open(kind.select)
            return
        front, at = self.page, self.tabs.indexOf(page)
        (path,) = _paths(page.sources)
        run = (
            self.open_run([path], kind.select) if kind.is_run else self.open_live(path, kind.select)
        )
        self.close_page(at)
        self.tabs.tabBar().moveTab(self.tabs.indexOf(run), at)
        self.tabs.setCurrentWidget(run if front is page else front)

    def _add_plain(self, sources: Sequence[Source]) -> Page:
        self.tabs.save_layouts()
        page: Page
        if any(map(is_live, sources)):
            page = RefreshingPage(RefreshingSession(self.worker, tuple(sources)), self.settings)
        else:
            session = Session(self.worker, tuple(sources))
            page = Page(session, self.settings, OverviewPanel(session))
        self._add(page)
        return page

    def _add(self, page: Page) -> None:
        page.changed.connect(self._show_page)
        page.versions.chosen.connect(self.open_plain)
        page.exports.told.connect(self.status.tell)
        page.rules.told.connect(self.status.tell)
        page.session.refused.connect(self.status.tell)
        page.rules.load_asked.connect(self._asker("Load rules…"))
        page.rules.save_asked.connect(self._asker("Save rules…"))
        page.session.sheet_changed.connect(self._remember_sources)
        self.tabs.add_page(page)

    def open_all(self, sources: Sequence[Source]) -> None:
        """Two sources are compared. More are a run if their names say so, or else open apart."""
        together = len(sources) == 2 or (len(sources) > 2 and are_steps(_paths(sources)))
        for group in [sources] if together else [[source] for source in sources]:
            self.open(group)

    def compare_with(self, source: Source) -> None:
        session = self.page.session
        pair = [session.sources[0], source]
        # A process is later than any file, and B − A is to be the change since.
        is_later = is_live(pair[0]) and not is_live(source)
        self.open(pair[::-1] if is_later else pair, session.stored_name)

    def close_page(self, at: int) -> None:
        self.tabs.close_page(at)

    def warn(self, message: str) -> None:
        """That something was not saved must not pass unseen, as the status bar's messages may."""
        (self.page.exports.say if self.pages else self.status.tell)(message)

    def set_scheme(self, scheme: Scheme) -> None:
        self.settings.scheme = scheme
        self._apply_scheme()

    def forget_recent(self) -> None:
        self.settings.forget_recent()
        self._show_page()

    def _load_charts(self) -> None:
        Channel(self.worker, self).send(LoadCharts())

    def _apply_scheme(self) -> None:
        apply_theme(self.window(), theme_for(self.settings.scheme))
        for page in self.pages:
            page.refresh()
        self._show_page()

    def _open_recent(self, source: str) -> None:
        self.open([source])

    def _remember_sources(self) -> None:
        for page in self.pages:
            if page.session is self.sender() and page.session.sheet and len(page.sources) <= 2:
                for name in filter(None, map(lasting_name, page.sources)):
                    if not (is_live(name) or any(folder in name for folder in _PASSING)):
                        self.settings.remember(name)

    def shut(self) -> None:
        """Close every page, wait for the worker, and remove the kept steps."""
        while self.tabs.count():
            self.close_page(0)
        self.worker.shut_down()
        self.keeper.shelf.clear()

    def _asker(self, action: str) -> Callable[[], None]:
        return lambda: self.action_asked.emit(action)

    def _show_page(self) -> None:
        page = self.page if self.tabs.count() else None
        self._stack.setCurrentWidget(self.tabs if page else self.welcome)
        self.status.summary.set(page.summary if page else "")
        self.tabs.show_titles()
        if page is None:
            self.welcome.show_recent(self.settings.recent)
        self.changed.emit()


def _paths(sources: Sequence[Source]) -> list[str]:
    return [os.fsdecode(source) for source in sources if isinstance(source, str | os.PathLike)]
