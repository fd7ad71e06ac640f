"""The open tabs, kept so that they come back after a restart or a crash.

Several windows share the settings. Each writes only its own tabs, and holds a lock while it lives.
"""

from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

from PySide6.QtCore import QLockFile, QObject, QTimer

from tensorloupe.comparison.rule_files.rules import Rules
from tensorloupe.comparison.rule_files.toml_file import parse_rules, rules_text
from tensorloupe.system.errors import Error
from tensorloupe_app import demo
from tensorloupe_app.gui.pages.live import LivePage
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.pages.run import RunPage
from tensorloupe_app.gui.requests.kept_steps import FOLDER as KEPT_FOLDER
from tensorloupe_app.gui.settings import Settings, Tab
from tensorloupe_app.gui.shell.tabs import AnyPage, Tabs

_PASSING = (demo.FOLDER_PREFIX, KEPT_FOLDER)  # These folders go when the window closes.
_SAVE_MS = 300


def lasting(page: AnyPage) -> list[str]:
    """Its sources as they may be stored, with nothing in place of any that will not last."""
    names = ("" if source.is_live else source.lasting or "" for source in page.sources)
    return ["" if any(folder in name for folder in _PASSING) else name for name in names]


def rules_of(tab: Tab) -> Rules:
    with suppress(Error):
        return replace(parse_rules(tab.rules, "The tab's rules"), infer=tab.infer)
    return Rules(infer=tab.infer)


class Memory(QObject):
    def __init__(self, settings: Settings, tabs: Tabs) -> None:
        super().__init__(tabs)
        self._settings, self._tabs, self._owner = settings, tabs, uuid4().hex
        self._lock = self._lock_of(self._owner)
        self._saved: list[Tab] = []
        self._is_closed = False
        self._timer = QTimer(self, singleShot=True, interval=_SAVE_MS)
        self._timer.timeout.connect(self.save)

    def note_change(self) -> None:
        if not (self._timer.isActive() or self._is_closed):
            self._timer.start()

    def left_behind(self) -> list[Tab]:
        """The tabs of windows that are gone. They become this one's."""
        stored = self._settings.tabs
        taken = [tab for tab in stored if not self._lives(tab.owner)]
        if taken:
            self._write(
                [tab._replace(owner=self._owner) for tab in taken],
                [t for t in stored if t not in taken],
            )
        return taken

    def save(self) -> None:
        """Tabs of windows that are gone give way, unless they hold rules."""
        own = [self._tab(page) for page in self._tabs.pages if all(lasting(page))]
        if own != self._saved and not self._is_closed:
            others = (tab for tab in self._settings.tabs if tab.owner != self._owner)
            self._write(own, [tab for tab in others if tab.rules or self._lives(tab.owner)])

    def close(self) -> None:
        self.save()
        self._is_closed = True
        if self._lock:
            self._lock.unlock()

    def _write(self, own: list[Tab], others: list[Tab]) -> None:
        if self._lock and not self._lock.isLocked():
            self._lock.tryLock(0)
        self._settings.tabs, self._saved = [*others, *own], own

    def _tab(self, page: AnyPage) -> Tab:
        """A survey has no slice, and keeps its importance matrix in that place."""
        is_front = page is self._tabs.currentWidget()
        if not isinstance(page, Page):
            imatrix, view = str(page.imatrix or ""), page.stage.wanted_view
            own = lasting(page), page.choice or "", "", True, is_front, imatrix, view, True
            return Tab(self._owner, "survey", *own)
        rules = page.session.rules
        is_run = isinstance(page, RunPage)
        return Tab(
            self._owner,
            "series" if isinstance(page, LivePage) else "run" if is_run else "plain",
            lasting(page),
            page.session.choice or "",
            rules_text(rules) if rules.pairs or rules.ignore else "",
            rules.infer,
            is_front,
            page.session.key,
            page.overview.wanted_view,
            page.session.listing.decoded,
        )

    def _lock_of(self, owner: str) -> QLockFile | None:
        if (folder := self._settings.folder) is None or not owner.isalnum():
            return None
        lock = QLockFile(str(folder / f"window-{owner}.lock"))
        lock.setStaleLockTime(0)  # Only the end of its process frees it.
        return lock

    def _lives(self, owner: str) -> bool:
        if (lock := self._lock_of(owner)) is None:
            return False
        if lock.tryLock(0):
            lock.unlock()
        return lock.error() == QLockFile.LockError.LockFailedError
