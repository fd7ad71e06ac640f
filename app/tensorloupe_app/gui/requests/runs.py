"""Requests that find a run, follow it, and open one of its steps."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from tensorloupe.api import feeds
from tensorloupe.api.sources import open_source
from tensorloupe.engine.job import Job
from tensorloupe.history.feed import Feed
from tensorloupe.history.figures import History, Step
from tensorloupe.storage.source import Source
from tensorloupe.storage.ssh.connection import Lost
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.requests.far import reach_all
from tensorloupe_app.gui.sheets.browse import Renewal
from tensorloupe_app.gui.sheets.run import RunSheet, padded
from tensorloupe_app.gui.sheets.timeline import Timeline


class Kind(NamedTuple):
    content: feeds.Content
    select: str | None


@dataclass(frozen=True, eq=False)
class Recognise(Request):
    """Answers with a source's `Kind`, and hands on the tensor that is to be chosen in it."""

    source: Source
    select: str | None

    def run(self, job: Job) -> Iterator[Kind]:
        reach_all([self.source])
        yield Kind(feeds.content_of(self.source), self.select)


class Histories:
    """A page's feed, for the requests that take turns at it."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._feed: Feed | None = None
        self._is_closed = False
        self._turn = threading.Lock()  # A request that was replaced may not have ended yet.

    def updates(self, job: Job, most: int | None = None) -> Iterator[History]:
        """What is new. The last is the latest, even if it has been given before."""
        with self._turn:
            reach_all(self._sources)
            feed = self._feed = self._feed or feeds.feed_of(self._sources)
            if self._is_closed:
                feed.close()
                return
            with closing(feed.updates(job)) as updates:
                yield from islice(updates, most)
            yield feed.history

    def close(self) -> None:
        """Called on the GUI thread."""
        self._is_closed = True
        if self._feed:
            self._feed.close()


@dataclass(frozen=True, eq=False)
class Look(Request):
    """Answers with the `History`. After only one update, a run's new steps are still pending."""

    histories: Histories
    updates: int | None = None

    def run(self, job: Job) -> Iterator[History]:
        return self.histories.updates(job, self.updates)


@dataclass(frozen=True, eq=False)
class Follow(Request):
    """Answers with a `History` that grows as its steps are measured."""

    activity = "reading steps"
    background = True
    histories: Histories

    def run(self, job: Job) -> Iterator[History]:
        return self.histories.updates(job)


class Arranged(NamedTuple):
    sheet: RunSheet
    timeline: Timeline
    step: Step
    renewal: Renewal | None
    """For the sheet that was given, if the step had to be opened."""


@dataclass(frozen=True, eq=False)
class Arrange(Request):
    """Answers with a history and one of its steps, `Arranged` in a sheet with all their rows."""

    history: History
    step: Step
    sheet: RunSheet | None
    is_open: bool
    """Whether the sheet has that step's values already."""

    def run(self, job: Job) -> Iterator[Arranged]:
        sheet, renewal = self.sheet, None
        names = dict.fromkeys([*(sheet.names if sheet else ()), *self.history.names])
        if sheet is None or not self.is_open or len(names) > len(sheet.names):
            snapshot = self._opened(names)
            if sheet is None or len(snapshot.entries) > len(sheet.names):
                sheet = RunSheet(snapshot)
            else:
                renewal = sheet.renewal(snapshot)
        timeline = sheet.timeline
        if timeline.history is not self.history:
            timeline = Timeline(self.history, sheet.names)
        yield Arranged(sheet, timeline, self.step, renewal)

    def _opened(self, names: dict[str, None]) -> Snapshot:
        """The step with an entry for each of the names. Its files close once nothing reads them."""
        step, snapshot = self.step, Snapshot(self.history.name, "", {})
        reason = step.problem or f"The values of step {step.number:,} were not kept."
        if step.source:
            try:
                snapshot = open_source(step.source)
                reason = f"Step {step.number:,} does not have this tensor."
            except Lost:
                raise
            except Error as error:
                reason = (
                    f"Step {step.number:,} has not been read yet." if step.pending else str(error)
                )
        return padded(snapshot, names, self.sheet, reason)
