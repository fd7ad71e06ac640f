"""How a page's processes are doing, and when it may next read values from them."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from PySide6.QtCore import QObject, Signal

from tensorloupe.engine.job import Job
from tensorloupe.live.wire.client import Ended, Status
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe_app.gui.process import cadence
from tensorloupe_app.gui.process.connection import Connection
from tensorloupe_app.gui.process.vitals import Health, Vitals
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.requests.worker import Channel, Worker

_ABSENCES = {"silent": "The process does not answer", "ended": "The process has ended"}


@dataclass(frozen=True, eq=False)
class _Ask(Request):
    """Answers with its place, and the `Status` or the `Error`."""

    connection: Connection
    place: int

    def run(self, job: Job) -> Iterator[tuple[int, Status | Error]]:
        try:
            yield self.place, self.connection.client.status(cadence.QUIET_SECONDS)
        except Error as error:
            yield self.place, error


class Pulse(QObject):
    changed = Signal()

    def __init__(self, worker: Worker, parent: QObject) -> None:
        super().__init__(parent)
        self.paused = False
        """Whether the user wants the page to stand still. The process goes on."""
        self.vitals: list[Vitals] = []
        self.connections: Sequence[Connection] = ()
        self._askers = [Channel(worker, self) for _ in "AB"]
        for asker in self._askers:
            asker.answered.connect(self._take)
        self._heard: list[deque[tuple[float, int]]] = []
        self._rested_at = 0.0

    @property
    def steps(self) -> tuple[int | None, ...]:
        return tuple(each.status.step if each.status else None for each in self.vitals)

    @property
    def parts(self) -> set[str]:
        return {part for each in self.vitals if each.status for part in each.status.parts}

    @property
    def health(self) -> Health:
        healths = (each.health for each in self.vitals)
        return max(healths, key=get_args(Health).index, default="attaching")

    @property
    def answers(self) -> bool:
        return not self.absence

    @property
    def absence(self) -> str:
        return _ABSENCES.get(self.health, "")

    @property
    def may_read(self) -> bool:
        return self.answers and not (self.paused or self.rest_left)

    @property
    def rest_left(self) -> float:
        return max(self._rested_at - time.monotonic(), 0.0)

    def follow(self, sources: Sequence[Source]) -> None:
        """In place of those before."""
        for connection in self.connections:
            connection.close()
        for asker in self._askers:
            asker.drop()
        self.connections = [Connection(source) for source in sources]
        self.vitals = [Vitals(connection.source.address) for connection in self.connections]
        self._heard = [deque(maxlen=cadence.RATE_BEATS) for _ in sources]
        self._rested_at = 0.0
        self.changed.emit()

    def beat(self) -> None:
        for place, (connection, asker) in enumerate(
            zip(self.connections, self._askers, strict=False)
        ):
            if not asker.busy and self.vitals[place].health != "ended":
                asker.send(_Ask(connection, place))

    def rest(self, seconds_read: float, least: float = 0.0) -> None:
        self._rested_at = time.monotonic() + max(cadence.REST_AFTER_READING * seconds_read, least)

    def pause(self, paused: bool) -> None:
        """Resuming reads at once."""
        self.paused, self._rested_at = paused, 0.0
        self.changed.emit()

    def _take(self, answer: tuple[int, Status | Error]) -> None:
        place, status = answer
        vitals, heard = self.vitals[place], self._heard[place]
        if isinstance(status, Error):
            vitals = vitals._replace(health="ended" if isinstance(status, Ended) else "silent")
        else:
            if not heard or heard[-1][1] < status.step:
                if vitals.health in ("idle", "stuck") and vitals.step_seconds:
                    heard.clear()
                heard.append((time.monotonic() - status.quiet, status.step))
            (start, first), (end, last) = heard[0], heard[-1]
            seconds = (end - start) / (last - first) if last > first else None
            vitals = Vitals(vitals.name, _health(status, seconds), status, seconds)
        self.vitals[place] = vitals
        self.changed.emit()


def _health(status: Status, step_seconds: float | None) -> Health:
    if status.state == "held":
        return "held"
    if status.quiet < max(cadence.QUIET_SECONDS, cadence.QUIET_STEPS * (step_seconds or 0)):
        return "training"
    return "stuck" if status.state == "in a step" else "idle"
