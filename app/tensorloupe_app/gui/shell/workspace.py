"""The open pages, and what they share: the worker, the settings, the status bar and kept steps."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import (
    QGuiApplication,
)
from PySide6.QtWidgets import (
    QStackedWidget,
    QWidget,
)

from tensorloupe.api.sources import Excerpt, SourceLike, source_of
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.kit.theme import Scheme, apply_theme, theme_for
from tensorloupe_app.gui.kit.widgets import button, column
from tensorloupe_app.gui.pages.actions import Need
from tensorloupe_app.gui.pages.latest import LatestPage
from tensorloupe_app.gui.pages.live import LivePage
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.pages.run import RunPage
from tensorloupe_app.gui.pages.start import Welcome
from tensorloupe_app.gui.pages.survey import SurveyPage
from tensorloupe_app.gui.panels.model.panel import ModelPanel
from tensorloupe_app.gui.process.parts import PARTS
from tensorloupe_app.gui.requests.charts import LoadCharts
from tensorloupe_app.gui.requests.runs import Kind, Recognise
from tensorloupe_app.gui.requests.start import TrainDemo
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.session.fetch_policy import FetchPolicy
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.session.steps.checkpoints import Checkpoints
from tensorloupe_app.gui.session.steps.latest import Latest
from tensorloupe_app.gui.session.steps.series import Series
from tensorloupe_app.gui.session.steps.still import Still
from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.shell.exporter import TableExporter
from tensorloupe_app.gui.shell.keeper import Keeper
from tensorloupe_app.gui.shell.logins import Logins
from tensorloupe_app.gui.shell.memory import Memory, lasting, rules_of
from tensorloupe_app.gui.shell.reconnector import Reconnector
from tensorloupe_app.gui.shell.status import StatusBar
from tensorloupe_app.gui.shell.tabs import AnyPage, Tabs

_WELCOMING = ("Open file…", "Open folder…", "Open over ssh…", "Try the demo")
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

        self.welcome = Welcome(
            self.worker, *(button(name, self._asker(name)) for name in _WELCOMING)
        )
        self.welcome.chosen.connect(self.open)
        self.tabs: Tabs = Tabs()
        self.tabs.currentChanged.connect(self._show_page)
        self.memory = Memory(settings, self.tabs)
        self.held: Excerpt | None = None
        """A tensor to compare another with."""
        self._is_at_start = False
        self._demos, self._trainer = ExitStack(), Channel(self.worker, self)
        self._trainer.answered.connect(self._open_demo)
        self._trainer.failed.connect(self._tell_failure)
        self._stack = QStackedWidget()
        self._stack.addWidget(self.welcome)
        self._stack.addWidget(self.tabs)

        self.keeper = Keeper(self.worker)
        self.keeper.told.connect(self.status.tell)
        self.keeper.changed.connect(self._show_page)
        self.keeper.wanted.connect(self.open)
        self.reconnector = Reconnector(self.worker)
        self._logins: Logins | None = None
        column(self, self.reconnector, self._stack, self.keeper).setStretch(1, 1)

        QGuiApplication.styleHints().colorSchemeChanged.connect(self._apply_scheme)
        self._show_page()
        QTimer.singleShot(_LOAD_CHARTS_MS, self, self._load_charts)

    @property
    def pages(self) -> list[AnyPage]:
        return self.tabs.pages

    @property
    def front(self) -> AnyPage:
        """Only actions that need a tab are enabled while there is one."""
        return self.pages[self.tabs.currentIndex()]

    @property
    def page(self) -> Page:
        """The one in front. Only actions that need a page are enabled while it is one."""
        page = self.front
        assert isinstance(page, Page)
        return page

    @property
    def snapshots(self) -> tuple[Snapshot, ...]:
        return tuple(snapshot for page in self.pages for snapshot in page.snapshots)

    @property
    def is_settled(self) -> bool:
        """Whether no work runs, and none is about to be asked for. With a live page, only a
        worker that is `draining` is sure to get there."""
        timers = (timer for page in self.pages for timer in page.findChildren(QTimer))
        return self.worker.idle and not any(t.isSingleShot() and t.isActive() for t in timers)

    @property
    def recent(self) -> list[Source]:
        return list(map(Source.of, self.settings.recent))

    @property
    def needs_met(self) -> set[Need]:
        met: set[Need] = {"nothing", "kept"} if self.keeper.kept else {"nothing"}
        met |= self.front.needs_met if self.pages and not self._is_at_start else set()
        return met | {"held"} if self.held and "one tensor" in met else met

    @property
    def is_at_start(self) -> bool:
        return self._stack.currentWidget() is self.welcome

    def attend_to_ssh(self) -> None:
        self._logins = Logins(self.worker, self.window())

    def toggle_start(self) -> None:
        self._is_at_start = not self.is_at_start
        self._show_page()

    def restore(self) -> None:
        """Open the tabs that were left when the last window closed or crashed."""
        front: AnyPage | None = None
        for tab in self.memory.left_behind():
            select = tab.select or None
            if tab.kind == "survey":
                survey = self.open_survey(tab.sources, select, Path(tab.key) if tab.key else None)
                survey.stage.wanted_view = tab.view
                front = survey if tab.is_front else front
                continue
            if tab.kind == "series":
                page: Page = self.open_live(tab.sources[0], select)
            elif tab.kind == "run":
                page = self.open_run(tab.sources, select)
            else:
                page = self._add_plain(tuple(map(source_of, tab.sources[:2])))
                page.session.rules = rules_of(tab)
                page.session.listing = page.session.listing._replace(decoded=tab.is_decoded)
                page.session.open(select, tab.key)
            page.overview.wanted_view = tab.view
            front = page if tab.is_front else front
        if front:
            self.tabs.setCurrentWidget(front)

    def try_demo(self) -> None:
        if not self._trainer.busy:
            self._trainer.send(TrainDemo(self._demos))

    def toggle_order(self) -> None:
        self.settings.by_execution = follows = not self.page.session.listing.by_execution
        self.page.session.set_listing(self.page.session.listing._replace(by_execution=follows))

    def open(self, given: Sequence[SourceLike], select: str | None = None) -> AnyPage:
        """One source, the comparison of two, or the survey of more, on a new page.

        If they turn out to be a run's or a recording, another page takes that one's place.
        """
        sources = list(map(source_of, given))
        if len(sources) > 2:
            survey = self._add_survey(sources, select)
            survey.open_unless_steps()
            return survey
        source = sources[0]
        if len(sources) == 2 or source.kind == "memory":
            return self.open_plain(sources, select)
        if source.is_live:
            is_whole = source.part in PARTS and not source.prefix
            return self.open_live(source, select) if is_whole else self.open_plain(sources, select)
        page = self._add_plain((source,))
        asker = Channel(self.worker, page)
        asker.answered.connect(self._take_kind)
        asker.failed.connect(page.session.stop)

        def recognise() -> None:
            page.session.set_state("opening")
            asker.send(Recognise(source, select))

        page.opener = recognise
        recognise()
        return page

    def open_all(self, given: Sequence[SourceLike]) -> None:
        """As `open`, but there may be none."""
        if given:
            self.open(given)

    def open_survey(
        self, given: Sequence[SourceLike], select: str | None = None, imatrix: Path | None = None
    ) -> SurveyPage:
        page = self._add_survey(given, select)
        page.imatrix = imatrix
        page.reload()
        return page

    def switch(self, page: AnyPage) -> None:
        """From a survey to the history of the same sources, or back."""
        front = self.front
        if isinstance(page, SurveyPage):
            self._supplant(page, self.open_run(page.sources, page.choice), front)
        else:
            self._supplant(page, self.open_survey(page.sources, page.session.choice), front)

    def open_plain(self, given: Sequence[SourceLike], select: str | None = None) -> Page:
        """One source as a snapshot, or two compared."""
        page = self._add_plain(tuple(map(source_of, given)))
        page.session.open(select)
        return page

    def open_run(self, given: Sequence[SourceLike], select: str | None = None) -> RunPage:
        """A folder, or a list of checkpoints, as a history."""
        self.tabs.save_layouts()
        steps = Checkpoints(self.worker, tuple(map(source_of, given)))
        page = RunPage(Session(self.worker, steps, FetchPolicy(scans=False)), self.settings)
        page.as_survey.clicked.connect(self._asker("Open these as a survey"))
        self._add(page)
        page.session.open(select)
        return page

    def open_live(self, given: SourceLike, select: str | None = None) -> LivePage:
        """A process, or a recording of one."""
        self.tabs.save_layouts()
        series = Series(self.worker, source_of(given))
        session = Session(self.worker, series, FetchPolicy(scans=False, samples=False))
        page = LivePage(session, series, self.settings)
        page.keep_asked.connect(self._asker("Keep this step"))
        self._add(page)
        session.open(select)
        return page

    def compare_with(self, given: SourceLike) -> None:
        session = self.page.session
        own, other = session.sources[0], source_of(given)
        # A process is later than any file, and B − A is to be the change since.
        is_later = own.is_live and not other.is_live
        self.open([other, own] if is_later else [own, other], session.stored_name)

    def _take_kind(self, kind: Kind) -> None:
        page = self.sender().parent()
        assert isinstance(page, Page)
        page.opener = None
        if kind.content == "snapshot":
            page.session.open(kind.select)
            return
        front = self.front
        if kind.content == "checkpoints":
            run = self.open_run(page.sources, kind.select)
        else:
            run = self.open_live(page.sources[0], kind.select)
        self._supplant(page, run, front)

    def _supplant(self, old: AnyPage, new: AnyPage, front: AnyPage) -> None:
        self.close_page(at := self.tabs.indexOf(old))
        self.tabs.tabBar().moveTab(self.tabs.indexOf(new), at)
        self.tabs.setCurrentWidget(new if front is old else front)

    def _add_survey(self, given: Sequence[SourceLike], select: str | None) -> SurveyPage:
        page = SurveyPage(self.worker, tuple(map(source_of, given)), select)
        page.action_asked.connect(self.action_asked)
        page.steps_found.connect(self._take_steps)
        page.surveyed.connect(self._remember_sources)
        self._add_tab(page)
        return page

    def _take_steps(self) -> None:
        self.switch(next(page for page in self.pages if page is self.sender()))

    def _add_plain(self, sources: tuple[Source, ...]) -> Page:
        self.tabs.save_layouts()
        page: Page
        if any(source.is_live for source in sources):
            steps = Latest(self.worker, sources)
            page = LatestPage(
                Session(self.worker, steps, FetchPolicy()), steps.pulse, self.settings
            )
        else:
            session = Session(self.worker, Still(sources), FetchPolicy())
            page = Page(session, self.settings, ModelPanel(session))
        self._add(page)
        return page

    def _remember_sources(self) -> None:
        for page in self.pages:
            is_listed = isinstance(page, SurveyPage) or len(page.sources) <= 2
            if self.sender() in (page, *page.children()) and page.snapshots and is_listed:
                for name in filter(None, names := lasting(page)):
                    self.settings.remember(name)
                if all(names):
                    self.settings.remember_work(names)

    def _add(self, page: Page) -> None:
        page.replaced.connect(self._replace)
        page.model_notice.wanted.connect(self.open_plain)
        page.overview.figure_asked.connect(self._asker("Save figure…"))
        page.overview.run_asked.connect(self._asker("Run both on a prompt…"))
        page.versions.chosen.connect(self.open_plain)
        page.exports.told.connect(self.status.tell)
        page.rules.told.connect(self.status.tell)
        page.session.refused.connect(self.status.tell)
        page.rules.load_asked.connect(self._asker("Load rules…"))
        page.rules.save_asked.connect(self._asker("Save rules…"))
        page.session.sheet_changed.connect(self._remember_sources)
        self._add_tab(page)

    def _add_tab(self, page: AnyPage) -> None:
        page.wanted.connect(self.open_plain)
        page.told.connect(self.status.tell)
        page.changed.connect(self._show_page)
        self._is_at_start = False
        self.tabs.add_page(page)

    def _replace(self, source: Path) -> None:
        front = self.front
        self._supplant(front, self.open([source]), front)

    def close_page(self, at: int) -> None:
        self.tabs.close_page(at)

    def warn(self, message: str) -> None:
        """That something was not saved must not pass unseen, as the status bar's messages may."""
        (self.front.exports.say if self.pages else self.status.tell)(message)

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

    def _open_demo(self, folder: Path) -> None:
        self.open_run([folder])

    def _tell_failure(self, error: Error) -> None:
        self.status.tell(str(error))

    def shut(self) -> None:
        """Close every page, wait for the worker, and remove the kept steps."""
        self.memory.close()
        while self.tabs.count():
            self.close_page(0)
        if self._logins:
            self._logins.close()
        self.worker.shut_down()
        self.keeper.shelf.clear()
        self._demos.close()

    def _asker(self, action: str) -> Callable[[], None]:
        return lambda: self.action_asked.emit(action)

    def _show_page(self) -> None:
        page = self.front if self.tabs.count() and not self._is_at_start else None
        was_at_start = self.is_at_start and self.isVisible()
        self._stack.setCurrentWidget(self.tabs if page else self.welcome)
        self.status.summary.set(page.summary if page else "")
        self.tabs.show_titles()
        if page is None and not (was_at_start and self.pages):
            self.welcome.show_recent(self.settings.works)
        self.memory.note_change()
        self.changed.emit()
