"""A comparison with a live side, or a piece of a process, measured again as the process goes on."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import NamedTuple

from tensorloupe.api.sources import Source, open_source
from tensorloupe.comparison.rule_files.rules import Rules
from tensorloupe.engine.job import Job
from tensorloupe.live.wire.moments import Moment
from tensorloupe.live.wire.names import is_live
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot, Trait
from tensorloupe_app.gui.live.copies import copying
from tensorloupe_app.gui.live.link import Link
from tensorloupe_app.gui.live.pulse import BEAT_MS, Pulse
from tensorloupe_app.gui.models.browse_sheet import BrowseSheet
from tensorloupe_app.gui.models.glance import glance_at
from tensorloupe_app.gui.models.sheet import Batch, Conclusion, Sheet
from tensorloupe_app.gui.requests import sheets
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.session import Session
from tensorloupe_app.gui.worker import Worker

_REST = 3
"""Times as long as measuring took, so that the viewer leaves the processor to the training."""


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
    links: tuple[Link, ...]
    moment: Moment

    def run(self, job: Job) -> Iterator[sheets.Opened]:
        with ExitStack() as on_failure:
            snapshots = []
            for source in self.sources:
                snapshots.append(_open(self.links, source))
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


class RefreshingSession(Session):
    def __init__(self, worker: Worker, sources: tuple[Source, ...]) -> None:
        super().__init__(worker, sources)
        self.pulse = Pulse(worker, self)
        self._read_at: tuple[int | None, ...] = ()
        self._ready: Measured | None = None
        """It waits for the picture that is under way."""
        self._moment = Moment()
        self.state_changed.connect(self._let_go_once_measured)
        self._refresher = self.channel(self)
        self._refresher.answered.connect(self._take_measured)
        self._check_timer.setInterval(BEAT_MS)

    @property
    def _loss(self) -> str:
        return self.pulse.absence

    def _ask_for_sheet(self) -> None:
        self.pulse.follow([source for source in self.sources if is_live(source)])
        self.pulse.beat()
        self._read_at, self._ready = (), None
        self._opener.send(self._opening())

    def _opening(self) -> OpenOneStep:
        self._moment.let_go()
        self._moment = Moment()
        return OpenOneStep(self.sources, self.rules, tuple(self.pulse.links), self._moment)

    def _let_go_once_measured(self) -> None:
        if self.state not in ("opening", "scanning"):
            self._moment.let_go()

    def close(self) -> None:
        self._moment.let_go()
        super().close()
        self.pulse.follow(())

    def check_files(self) -> None:
        super().check_files()
        self.pulse.beat()
        self._show_ready()
        sheet, pulse = self.sheet, self.pulse
        if self.state != "complete" or self._refresher.busy or self._ready or sheet is None:
            return
        if self.is_remote:  # Each refresh would fetch all of it again.
            return
        if not self._read_at:
            self._note_reading(sheet, 0.0, self._moment.seconds)
        elif pulse.may_read and self.is_on_screen and pulse.steps != self._read_at:
            self._read_at = pulse.steps
            # The chosen tensor is read last, so that its copy stays for the picture.
            glanced = sorted(sheet.glances, key=lambda row: row == self.row)
            self._refresher.send(MeasureAnew(self._opening(), sheet, tuple(glanced)))

    def _note_reading(self, sheet: Sheet, seconds: float, seconds_held: float) -> None:
        """By the steps at which the reading began, so that a process's last step is not missed."""
        live = [snapshot for snapshot in sheet.snapshots if Trait.LIVE in snapshot.traits]
        self._read_at = self._read_at or tuple((s.span() or (None,))[0] for s in live)
        self.pulse.rest(seconds_held, _REST * seconds)

    def _take_measured(self, measured: Measured) -> None:
        self._note_reading(*measured)
        self._ready = measured
        self._show_ready()

    def _show_ready(self) -> None:
        if not (self._ready and self.sheet and self.is_free_to_renew) or self.pulse.paused:
            return
        newer, before, self._ready = self._ready.sheet, self.sheet.snapshots, None
        if newer.names == self.sheet.names:
            self.sheet.become(newer)
            self._note_renewal()
        else:
            self._replace_sheet(newer)
            self.figures_changed.emit()
        if self.words or self.hide_identical:
            self.set_filter(self.words, self.hide_identical)
        self._checker.drop()
        for snapshot in before:
            snapshot.close()

    def _notice_change(self, error: Error) -> None:
        """Only of a file. A process that does not answer is the pulse's to tell of."""
        if self.sender() is self._checker:
            super()._notice_change(error)


def _open(links: tuple[Link, ...], source: Source) -> Snapshot:
    own = (link for link in links if isinstance(source, str) and link.given == source)
    link = next(own, None)
    return link.snapshot() if link else open_source(source)
