"""Which kind of page shows some sources, and putting one kind in another's place."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from tensorloupe.api.sources import SourceLike, source_of
from tensorloupe.storage.source import Source
from tensorloupe_app.gui.pages.latest import LatestPage
from tensorloupe_app.gui.pages.live import LivePage
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.pages.run import RunPage
from tensorloupe_app.gui.pages.survey import SurveyPage
from tensorloupe_app.gui.panels.model.panel import ModelPanel
from tensorloupe_app.gui.process.parts import PARTS
from tensorloupe_app.gui.requests.runs import Kind, Recognise
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.session.fetch_policy import FetchPolicy
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.session.steps.checkpoints import Checkpoints
from tensorloupe_app.gui.session.steps.latest import Latest
from tensorloupe_app.gui.session.steps.series import Series
from tensorloupe_app.gui.session.steps.still import Still
from tensorloupe_app.gui.settings import Settings, Tab
from tensorloupe_app.gui.shell.memory import rules_of
from tensorloupe_app.gui.shell.tabs import AnyPage, Tabs


class Opener(QObject):
    made = Signal(object)
    """With a new page, just before it gets its tab."""

    def __init__(self, worker: Worker, settings: Settings, tabs: Tabs) -> None:
        super().__init__(tabs)
        self._worker, self._settings, self._tabs = worker, settings, tabs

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
        asker = Channel(self._worker, page)
        asker.answered.connect(self._take_kind)
        asker.failed.connect(page.session.stop)

        def recognise() -> None:
            page.session.set_state("opening")
            asker.send(Recognise(source, select))

        page.opener = recognise
        recognise()
        return page

    def open_plain(self, given: Sequence[SourceLike], select: str | None = None) -> Page:
        """One source as a snapshot, or two compared."""
        page = self._add_plain(tuple(map(source_of, given)))
        page.session.open(select)
        return page

    def open_run(self, given: Sequence[SourceLike], select: str | None = None) -> RunPage:
        """A folder, or a list of checkpoints, as a history."""
        self._tabs.save_layouts()
        steps = Checkpoints(self._worker, tuple(map(source_of, given)))
        page = RunPage(Session(self._worker, steps, FetchPolicy(scans=False)), self._settings)
        self._add(page)
        page.session.open(select)
        return page

    def open_live(self, given: SourceLike, select: str | None = None) -> LivePage:
        """A process, or a recording of one."""
        self._tabs.save_layouts()
        series = Series(self._worker, source_of(given))
        session = Session(self._worker, series, FetchPolicy(scans=False, samples=False))
        page = LivePage(session, series, self._settings)
        self._add(page)
        session.open(select)
        return page

    def open_survey(
        self, given: Sequence[SourceLike], select: str | None = None, imatrix: Path | None = None
    ) -> SurveyPage:
        page = self._add_survey(given, select)
        page.imatrix = imatrix
        page.reload()
        return page

    def switch(self, page: AnyPage) -> None:
        """From a survey to the history of the same sources, or back."""
        front = self._tabs.front
        if isinstance(page, SurveyPage):
            self._supplant(page, self.open_run(page.sources, page.choice), front)
        else:
            self._supplant(page, self.open_survey(page.sources, page.session.choice), front)

    def restore(self, left: Iterable[Tab]) -> None:
        """Each as the kind of page that it was."""
        front: AnyPage | None = None
        for tab in left:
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
            self._tabs.setCurrentWidget(front)

    def _take_kind(self, kind: Kind) -> None:
        page = self.sender().parent()
        assert isinstance(page, Page)
        page.opener = None
        if kind.content == "snapshot":
            page.session.open(kind.select)
            return
        front = self._tabs.front
        if kind.content == "checkpoints":
            run = self.open_run(page.sources, kind.select)
        else:
            run = self.open_live(page.sources[0], kind.select)
        self._supplant(page, run, front)

    def _take_steps(self) -> None:
        self.switch(next(page for page in self._tabs.pages if page is self.sender()))

    def _replace(self, source: Path) -> None:
        front = self._tabs.front
        self._supplant(front, self.open([source]), front)

    def _supplant(self, old: AnyPage, new: AnyPage, front: AnyPage) -> None:
        self._tabs.close_page(at := self._tabs.indexOf(old))
        self._tabs.tabBar().moveTab(self._tabs.indexOf(new), at)
        self._tabs.setCurrentWidget(new if front is old else front)

    def _add_survey(self, given: Sequence[SourceLike], select: str | None) -> SurveyPage:
        page = SurveyPage(self._worker, tuple(map(source_of, given)), select)
        page.steps_found.connect(self._take_steps)
        self._add(page)
        return page

    def _add_plain(self, sources: tuple[Source, ...]) -> Page:
        self._tabs.save_layouts()
        page: Page
        if any(source.is_live for source in sources):
            steps = Latest(self._worker, sources)
            page = LatestPage(
                Session(self._worker, steps, FetchPolicy()), steps.pulse, self._settings
            )
        else:
            session = Session(self._worker, Still(sources), FetchPolicy())
            page = Page(session, self._settings, ModelPanel(session))
        self._add(page)
        return page

    def _add(self, page: AnyPage) -> None:
        page.wanted.connect(self.open_plain)
        if isinstance(page, Page):
            page.replaced.connect(self._replace)
            page.model_notice.wanted.connect(self.open_plain)
            page.versions.chosen.connect(self.open_plain)
        self.made.emit(page)
        self._tabs.add_page(page)
