"""The main window: its pages, and what they share."""

import os
from collections.abc import Sequence

from PySide6.QtCore import QEvent, QSize, Qt, QTimer
from PySide6.QtGui import (
    QCloseEvent,
    QContextMenuEvent,
    QDragEnterEvent,
    QDropEvent,
    QGuiApplication,
    QIcon,
)
from PySide6.QtWidgets import (
    QMainWindow,
    QMenu,
    QStackedWidget,
    QToolButton,
    QWidget,
)

from tensorloupe.api.sources import Source
from tensorloupe.history.saves.search import are_steps
from tensorloupe.live.wire.names import is_live, parse
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe.tensor.text import printable
from tensorloupe_app import demo
from tensorloupe_app.gui import exporting
from tensorloupe_app.gui.history.page import RunPage
from tensorloupe_app.gui.history.requests import Kind, Recognise
from tensorloupe_app.gui.history.session import RunSession
from tensorloupe_app.gui.live import commands
from tensorloupe_app.gui.live.keeper import Keeper
from tensorloupe_app.gui.live.keeping import FOLDER as KEPT_FOLDER
from tensorloupe_app.gui.live.keeping import Kept
from tensorloupe_app.gui.live.page import LivePage, RefreshingPage
from tensorloupe_app.gui.live.parts import PARTS
from tensorloupe_app.gui.live.refreshing import RefreshingSession
from tensorloupe_app.gui.live.session import LiveSession
from tensorloupe_app.gui.menus import Menus
from tensorloupe_app.gui.naming import lasting_name
from tensorloupe_app.gui.needs import needs_met
from tensorloupe_app.gui.page import Page
from tensorloupe_app.gui.panels.overview import OverviewPanel
from tensorloupe_app.gui.requests.charts import LoadCharts
from tensorloupe_app.gui.session import Session
from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.status import StatusBar
from tensorloupe_app.gui.tabs import Tabs
from tensorloupe_app.gui.theme import Scheme, apply_theme, theme_for
from tensorloupe_app.gui.welcome import Welcome
from tensorloupe_app.gui.widgets import button, column, row
from tensorloupe_app.gui.worker import Channel, Worker
from tensorloupe_resources import resource

_OPENING = ("Open file…", "Open folder…", "Open URL…", "Open recent")
_WELCOMING = (*_OPENING[:3], "Attach…")
_COMPARING = (
    "With file…",
    "With folder…",
    "With URL…",
    "With open or recent",
    "With a running process…",
)
_PASSING = (demo.FOLDER_PREFIX, KEPT_FOLDER)  # These folders go when the window closes.
_LOAD_CHARTS_MS = 1500
_SIZE = (1440, 900)
_SMALLEST = (860, 480)
_FRAME = (8, 40)


class Window(QMainWindow):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.worker: Worker = Worker(self)
        self.worker.use_cluster(settings.scheduler)
        self.setWindowIcon(QIcon(str(resource("icon.svg"))))
        self.setAcceptDrops(True)
        self.setMinimumSize(*_SMALLEST)
        apply_theme(self, theme_for(settings.scheme))

        self.menus = Menus(self)
        self._compare = _menu_button("Compare with…", self.menus.menu_of(*_COMPARING))
        opener = _menu_button("Open…", self.menus.menu_of(*_OPENING))
        self.attach = QToolButton()
        self.attach.setObjectName("framed")
        self.attach.setDefaultAction(self.menus.actions["Attach…"])
        self.attach.setText("Attach…")
        self._corner = row(opener, self._compare, self.attach, margins=(0, 2, 6, 2))
        self.menuBar().setCornerWidget(self._corner)
        self.status = StatusBar(self.worker)
        self.setStatusBar(self.status)
        self.exporter = exporting.TableExporter(self.worker, self)
        self.exporter.told.connect(self.status.tell)
        self.exporter.failed.connect(self.warn)

        self.welcome = Welcome(*(button(n, self.menus.actions[n].trigger) for n in _WELCOMING))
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
        self.keeper.save_asked.connect(self._save_kept)
        self.setCentralWidget(middle := QWidget())
        column(middle, self._stack, self.keeper).setStretch(0, 1)

        if not self.restoreGeometry(settings.layout("window")):
            self.resize(*_SIZE)
        QGuiApplication.styleHints().colorSchemeChanged.connect(self._apply_scheme)
        self._show_page()
        QTimer.singleShot(_LOAD_CHARTS_MS, self, self._load_charts)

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

    def fit_screen(self) -> None:
        """Leave no part of the window, or of its frame, beyond a small screen."""
        room = self.screen().availableSize()
        if self.size().boundedTo(room) != self.size():
            self.resize(self.size().boundedTo(room - QSize(*_FRAME)))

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
        page.keep_asked.connect(self.menus.actions["Keep this step"].trigger)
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
        page.rules.load_asked.connect(self.menus.actions["Load rules…"].trigger)
        page.rules.save_asked.connect(self.menus.actions["Save rules…"].trigger)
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

    def _save_kept(self, kept: Kept) -> None:
        commands.save_kept(self, kept)

    def _load_charts(self) -> None:
        Channel(self.worker, self).send(LoadCharts())

    def _apply_scheme(self) -> None:
        apply_theme(self, theme_for(self.settings.scheme))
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

    def _show_page(self) -> None:
        page = self.page if self.tabs.count() else None
        met = needs_met(page, has_kept=bool(self.keeper.kept))
        self.menus.enable(met)
        self._compare.setEnabled("values" in met)
        self._stack.setCurrentWidget(self.tabs if page else self.welcome)
        self.status.summary.set(page.summary if page else "")
        self.setWindowTitle(f"{printable(page.title)} – tensorloupe" if page else "tensorloupe")
        self.tabs.show_titles()
        if page is None:
            self.welcome.show_recent(self.settings.recent)

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.UpdateRequest:  # Everything in the window is about to paint.
            self.worker.activity.wake()
        return super().event(event)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        """A plot or a table has the keyboard once it is clicked, and the actions look there."""
        focused, names = self.focusWidget(), []
        if focused and focused.rect().contains(focused.mapFromGlobal(event.globalPos())):
            if exporting.is_plot(focused):
                names += ["Save plot as picture…", "Zoom to fit"]
            if exporting.is_table(focused):
                names += ["Copy", "Save table as CSV…"]
        if names:
            menu = self.menus.menu_of(*names)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            menu.popup(event.globalPos())

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if _dropped(event):
            event.setDropAction(Qt.DropAction.CopyAction)  # A move would have the source deleted.
            event.accept()

    def dropEvent(self, event: QDropEvent) -> None:
        self.open_all(_dropped(event))
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()

    def closeEvent(self, event: QCloseEvent) -> None:
        self.settings.set_layout("window", self.saveGeometry())
        self.hide()  # At once, although a thread may need a moment to finish what it began.
        while self.tabs.count():
            self.close_page(0)
        self.worker.shut_down()
        self.keeper.shelf.clear()


def _dropped(event: QDropEvent) -> list[str]:
    """Files, and links from a browser."""
    urls = (url for url in event.mimeData().urls() if url.isLocalFile() or url.host())
    return [url.toLocalFile() or bytes(url.toEncoded().data()).decode() for url in urls]


def _paths(sources: Sequence[Source]) -> list[str]:
    return [os.fsdecode(source) for source in sources if isinstance(source, str | os.PathLike)]


def _menu_button(text: str, menu: QMenu) -> QToolButton:
    widget = QToolButton()
    widget.setObjectName("framed")
    widget.setText(text)
    widget.setMenu(menu)
    widget.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
    return widget
