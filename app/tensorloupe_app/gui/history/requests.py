"""Requests that find a run, follow it, and open one of its steps."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorloupe.api import feeds
from tensorloupe.api.sources import open_source
from tensorloupe.engine.job import Job
from tensorloupe.history.locating import is_remote_run, opens_as_run
from tensorloupe.history.model import History, Step
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.snapshot import Entry, Snapshot
from tensorloupe.tensor.urls import is_url
from tensorloupe_app.gui.history.sheet import Absent, RunSheet
from tensorloupe_app.gui.history.timeline import Timeline
from tensorloupe_app.gui.models.browse_sheet import Renewal
from tensorloupe_app.gui.requests.base import Request

_NO_TYPE = np.dtype(np.float32)


class Kind(NamedTuple):
    is_run: bool
    is_recording: bool
    select: str | None


@dataclass(frozen=True, eq=False)
class Recognise(Request):
    """Answers with a path's `Kind`, and hands on the tensor that is to be chosen in it."""

    path: str
    select: str | None

    def run(self, job: Job) -> Iterator[Kind]:
        is_run = is_remote_run(self.path) if is_url(self.path) else opens_as_run(Path(self.path))
        yield Kind(is_run, feeds.is_recording(self.path), self.select)


class Feed:
    """Where a page's histories come from."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._sources = sources
        self._feed: feeds.Feed | None = None
        self._is_closed = False
        self._turn = threading.Lock()  # A request that was replaced may not have ended yet.

    def updates(self, job: Job, most: int | None = None) -> Iterator[History]:
        """What is new. The last is the latest, even if it has been given before."""
        with self._turn:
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
    """Answers with the `History`, in which new steps are pending."""

    feed: Feed

    def run(self, job: Job) -> Iterator[History]:
        return self.feed.updates(job, 1)


@dataclass(frozen=True, eq=False)
class Follow(Request):
    """Answers with a `History` that grows as its steps are measured."""

    activity = "reading steps"
    background = True
    feed: Feed

    def run(self, job: Job) -> Iterator[History]:
        return self.feed.updates(job)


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
            except Error as error:
                reason = (
                    f"Step {step.number:,} has not been read yet." if step.pending else str(error)
                )
        entries = dict(snapshot.entries)
        for name in names.keys() - entries.keys():
            known = self.sheet and self.sheet.snapshot.entries.get(name)
            dtype, shape = (known.array.dtype, known.array.shape) if known else (_NO_TYPE, (0,))
            entries[name] = Entry(Absent(dtype, shape, reason))
        return replace(snapshot, entries=entries, findings=(), damage=(), alternatives=())
