"""The open pages, and what they share: the worker, the settings, the status bar and kept steps."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QStackedWidget, QWidget

from tensorloupe.api.sources import Excerpt, SourceLike, source_of
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.kit.theme import Scheme, apply_theme, theme_for
from tensorloupe_app.gui.kit.widgets import button, column
from tensorloupe_app.gui.pages.actions import Need
from tensorloupe_app.gui.pages.live import LivePage
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.pages.run import RunPage
from tensorloupe_app.gui.pages.start import Welcome
from tensorloupe_app.gui.pages.survey import SurveyPage
from tensorloupe_app.gui.requests.start import TrainDemo
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.shell.exporter import TableExporter
from tensorloupe_app.gui.shell.keeper import Keeper
from tensorloupe_app.gui.shell.logins import Logins
from tensorloupe_app.gui.shell.memory import Memory, lasting
from tensorloupe_app.gui.shell.opener import Opener
from tensorloupe_app.gui.shell.reconnector import Reconnector
from tensorloupe_app.gui.shell.status import StatusBar
from tensorloupe_app.gui.shell.tabs import AnyPage, Tabs

_WELCOMING = ("Open file…", "Open folder…", "Open over ssh…", "Try the demo")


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
        self.opener = Opener(self.worker, settings, self.tabs)
        self.opener.made.connect(self._adopt)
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

    @property
    def pages(self) -> list[AnyPage]:
        return self.tabs.pages

    @property
    def front(self) -> AnyPage:
        """Only actions that need a tab are enabled while there is one."""
        return self.tabs.front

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
        self.opener.restore(self.memory.left_behind())

    def try_demo(self) -> None:
        if not self._trainer.busy:
            self._trainer.send(TrainDemo(self._demos))

    def toggle_order(self) -> None:
        self.settings.by_execution = follows = not self.page.session.listing.by_execution
        self.page.session.set_listing(self.page.session.listing._replace(by_execution=follows))

    def open(self, given: Sequence[SourceLike], select: str | None = None) -> AnyPage:
        return self.opener.open(given, select)

    def compare_with(self, given: SourceLike) -> None:
        session = self.page.session
        own, other = session.sources[0], source_of(given)
        # A process is later than any file, and B − A is to be the change since.
        is_later = own.is_live and not other.is_live
        self.open([other, own] if is_later else [own, other], session.stored_name)

    def _remember_sources(self) -> None:
        for page in self.pages:
            is_listed = isinstance(page, SurveyPage) or len(page.sources) <= 2
            if self.sender() in (page, *page.children()) and page.snapshots and is_listed:
                for name in filter(None, names := lasting(page)):
                    self.settings.remember(name)
                if all(names):
                    self.settings.remember_work(names)

    def _adopt(self, page: AnyPage) -> None:
        self._is_at_start = False
        page.told.connect(self.status.tell)
        page.changed.connect(self._show_page)
        if isinstance(page, SurveyPage):
            page.action_asked.connect(self.action_asked)
            page.surveyed.connect(self._remember_sources)
            return
        page.overview.figure_asked.connect(self._asker("Save figure…"))
        page.overview.run_asked.connect(self._asker("Run both on a prompt…"))
        page.exports.told.connect(self.status.tell)
        page.rules.told.connect(self.status.tell)
        page.session.refused.connect(self.status.tell)
        page.rules.load_asked.connect(self._asker("Load rules…"))
        page.rules.save_asked.connect(self._asker("Save rules…"))
        page.session.sheet_changed.connect(self._remember_sources)
        if isinstance(page, LivePage):
            page.keep_asked.connect(self._asker("Keep this step"))
        elif isinstance(page, RunPage):
            page.as_survey.clicked.connect(self._asker("Open these as a survey"))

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

    def _apply_scheme(self) -> None:
        apply_theme(self.window(), theme_for(self.settings.scheme))
        for page in self.pages:
            page.refresh()
        self._show_page()

    def _open_demo(self, folder: Path) -> None:
        self.opener.open_run([folder])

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
