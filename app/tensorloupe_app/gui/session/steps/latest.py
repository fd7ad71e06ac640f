"""A comparison with a live side, or a piece of a process, measured again as the process goes on."""

from tensorloupe.live.wire.moments import Moment
from tensorloupe.storage.source import Source
from tensorloupe.tensor.snapshot import Trait
from tensorloupe_app.gui.process import cadence
from tensorloupe_app.gui.requests.latest import MeasureAnew, Measured, OpenOneStep
from tensorloupe_app.gui.requests.worker import Channel, Worker
from tensorloupe_app.gui.session.pulse import Pulse
from tensorloupe_app.gui.session.steps.base import StepSource
from tensorloupe_app.gui.sheets.sheet import Sheet


class Latest(StepSource):
    def __init__(self, worker: Worker, given: tuple[Source, ...]) -> None:
        super().__init__(given)
        self.poll_ms = cadence.BEAT_MS
        self.pulse = Pulse(worker, self)
        self._read_at: tuple[int | None, ...] = ()
        self._ready: Measured | None = None
        """It waits for the picture that is under way."""
        self._moment = Moment()
        self._refresher = Channel(worker, self)
        self._refresher.answered.connect(self._take_measured)

    @property
    def loss(self) -> str:
        return self.pulse.absence

    def open(self) -> None:
        self.pulse.follow([source for source in self.given if source.is_live])
        self.pulse.beat()
        self._read_at, self._ready = (), None
        self._host.open_with(self._opening())

    def close(self) -> None:
        self._moment.let_go()
        self.pulse.follow(())

    def poll(self) -> None:
        self.pulse.beat()
        self._show_ready()
        host, sheet, pulse = self._host, self._host.sheet, self.pulse
        if host.state != "complete" or self._refresher.busy or self._ready or sheet is None:
            return
        if any(snapshot.remote for snapshot in sheet.snapshots):
            return  # Each refresh would fetch all of it again.
        if not self._read_at:
            self._note_reading(sheet, 0.0, self._moment.seconds)
        elif pulse.may_read and host.is_on_screen and pulse.steps != self._read_at:
            self._read_at = pulse.steps
            # The chosen tensor is read last, so that its copy stays for the picture.
            glanced = sorted(sheet.glances, key=lambda row: row == host.row)
            self._refresher.send(MeasureAnew(self._opening(), sheet, tuple(glanced)))

    def note_state(self) -> None:
        if self._host.state not in ("opening", "scanning"):
            self._moment.let_go()

    def note_change(self, *, is_of_file: bool) -> bool:
        """A process that does not answer is the pulse's to tell of."""
        return is_of_file

    def _opening(self) -> OpenOneStep:
        self._moment.let_go()
        self._moment = Moment()
        connections = tuple(self.pulse.connections)
        return OpenOneStep(self.given, self._host.rules, connections, self._moment)

    def _note_reading(self, sheet: Sheet, seconds: float, seconds_held: float) -> None:
        """By the steps at which the reading began, so that a process's last step is not missed."""
        live = [snapshot for snapshot in sheet.snapshots if Trait.LIVE in snapshot.traits]
        self._read_at = self._read_at or tuple((s.span() or (None,))[0] for s in live)
        self.pulse.rest(seconds_held, cadence.REST_AFTER_MEASURING * seconds)

    def _take_measured(self, measured: Measured) -> None:
        self._note_reading(*measured)
        self._ready = measured
        self._show_ready()

    def _show_ready(self) -> None:
        host, sheet = self._host, self._host.sheet
        if not (self._ready and sheet and host.is_free_to_renew) or self.pulse.paused:
            return
        newer, before, self._ready = self._ready.sheet, sheet.snapshots, None
        if newer.names == sheet.names:
            sheet.become(newer)
            host.note_renewal()
        else:
            host.replace_sheet(newer)
            host.note_figures()
        host.refilter()
        for snapshot in before:
            snapshot.close()
