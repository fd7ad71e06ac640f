"""The channels on which a run's histories come in, and are arranged in sheets."""

from PySide6.QtCore import QObject, Signal

from tensorloupe.history.figures import History
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.requests.runs import Follow, Histories, Look
from tensorloupe_app.gui.requests.worker import Channel, Worker


class HistoryReader(QObject):
    """Arranging has a channel of its own and takes one request at a time, so that neither a
    dragged slider nor a busy job starves it."""

    received = Signal(object)
    """When `latest` has been set, with the `History` that it was before, or None."""
    arranged = Signal(object)
    stopped = Signal(object)
    """With an `Error`."""

    def __init__(self, worker: Worker, given: tuple[Source, ...], parent: QObject) -> None:
        super().__init__(parent)
        self.latest: History | None = None
        """It may have yet to be arranged."""
        self.is_arranging = False
        self._given, self._histories = given, Histories(given)

        self._looker, self._follower, self._arranger = (Channel(worker, self) for _ in range(3))
        for channel in (self._looker, self._follower):
            channel.answered.connect(self._take_history)
        for channel in (self._looker, self._follower, self._arranger):
            channel.failed.connect(self._stop)
        self._follower.cancelled.connect(self._stop)
        self._arranger.answered.connect(self._take_arranged)

    @property
    def is_following(self) -> bool:
        return self._follower.busy

    @property
    def is_reading(self) -> bool:
        return self._follower.busy or self._looker.busy

    def reset(self) -> None:
        self.latest, self.is_arranging = None, False

    def open(self) -> None:
        self._histories = Histories(self._given)

    def close(self) -> None:
        self._histories.close()

    def look(self, updates: int | None = None) -> None:
        """Ask for what is new, at once and unseen."""
        self._looker.send(Look(self._histories, updates))

    def follow(self) -> None:
        """Ask for all of it, as background work that the user can cancel."""
        self._follower.send(Follow(self._histories))

    def arrange(self, request: Request) -> None:
        self.is_arranging = True
        self._arranger.send(request)

    def _take_history(self, history: History) -> None:
        before, self.latest = self.latest, history
        self.received.emit(before)

    def _take_arranged(self, arranged: object) -> None:
        self.is_arranging = False
        self.arranged.emit(arranged)

    def _stop(self, error: Error | None = None) -> None:
        self.is_arranging &= self._arranger.busy
        self.stopped.emit(
            error or Error("Reading was cancelled, and new steps are not looked for.")
        )
