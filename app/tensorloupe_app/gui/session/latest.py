"""A comparison with a live side, or a piece of a process, measured again as the process goes on."""

from tensorloupe.api.sources import Source
from tensorloupe.live.wire.moments import Moment
from tensorloupe.live.wire.names import is_live
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Trait
from tensorloupe_app.gui.requests.latest import MeasureAnew, Measured, OpenOneStep
from tensorloupe_app.gui.requests.worker import Worker
from tensorloupe_app.gui.session.pulse import BEAT_MS, Pulse
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.sheet import Sheet

_REST = 3
"""Times as long as measuring took, so that the viewer leaves the processor to the training."""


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
        return OpenOneStep(self.sources, self.rules, tuple(self.pulse.connections), self._moment)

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
