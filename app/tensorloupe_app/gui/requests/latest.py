"""Requests that read the present step of a process, beside any other source."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import NamedTuple

from tensorloupe.api.sources import open_source
from tensorloupe.comparison.rule_files.rules import Rules
from tensorloupe.engine.job import Job
from tensorloupe.live.wire.moments import Moment
from tensorloupe.storage.source import Source
from tensorloupe.tensor.snapshot import Snapshot, Trait
from tensorloupe_app.gui.process.connection import Connection
from tensorloupe_app.gui.process.copies import copying
from tensorloupe_app.gui.requests import sheets
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.sheets.browse import BrowseSheet
from tensorloupe_app.gui.sheets.glance import glance_at
from tensorloupe_app.gui.sheets.sheet import Batch, Conclusion, Sheet


class Measured(NamedTuple):
    sheet: Sheet
    seconds: float
    seconds_held: float


@dataclass(frozen=True, eq=False)
class OpenOneStep(Request):
    """As `Open`. A process that is too large to copy waits until the moment is let go."""

    activity = "opening"
    sources: tuple[Source, ...]
    rules: Rules
    connections: tuple[Connection, ...]
    moment: Moment

    def run(self, job: Job) -> Iterator[sheets.Opened]:
        with ExitStack() as on_failure:
            snapshots = []
            for source in self.sources:
                snapshots.append(_open(self.connections, source))
                on_failure.callback(snapshots[-1].close)
                job.check()
            on_failure.callback(self.moment.close)
            taken = (
                copying(s) if Trait.LIVE in s.traits else s
                for s in self.moment.take(snapshots, job)
            )
            opened = next(sheets.Open(self.sources, self.rules, lambda _: next(taken)).run(job))
            on_failure.pop_all()
        yield opened


@dataclass(frozen=True, eq=False)
class MeasureAnew(Request):
    """Answers with a sheet that is `Measured` to the end, so that no figure is ever blank."""

    background = True
    opening: OpenOneStep
    last: Sheet
    glanced: tuple[int, ...]

    def run(self, job: Job) -> Iterator[Measured]:
        start = time.monotonic()
        sheet = next(self.opening.run(job)).sheet
        if isinstance(sheet, BrowseSheet) and isinstance(self.last, BrowseSheet):
            sheet.thresholds = self.last.thresholds
        with closing(self.opening.moment) as moment, ExitStack() as on_failure:
            for snapshot in sheet.snapshots:
                on_failure.callback(snapshot.close)
            for answer in sheets.Scan(sheet).run(job):
                if isinstance(answer, Batch):
                    sheet.absorb(answer)
                elif isinstance(answer, Conclusion):
                    sheet = answer.sheet or sheet
                    sheet.conclude(answer)
            for row in self.glanced if sheet.names == self.last.names else ():
                sheet.absorb_glance(row, glance_at(sheet.arrays[row]))
            on_failure.pop_all()
        yield Measured(sheet, time.monotonic() - start, moment.seconds)


def _open(connections: tuple[Connection, ...], source: Source) -> Snapshot:
    connection = next((each for each in connections if each.source == source), None)
    return connection.snapshot() if connection else open_source(source)
