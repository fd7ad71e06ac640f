"""A history that grows from a run's series, whether a process or a recording holds them."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence

from tensorloupe.engine.job import Job
from tensorloupe.history.model import History
from tensorloupe.live.accumulator import Accumulator


class SeriesFeed(ABC):
    """For one thread at a time."""

    poll_seconds = 0.5

    def __init__(self, name: str, filters: Sequence[str]) -> None:
        self._series = Accumulator(name, filters)
        self._is_stale = False
        self.history = self._series.history()
        self.ended = ""

    def measure(self, job: Job) -> History:
        job.wait_turn()
        for is_news in self._catch_up(job):
            self._is_stale |= is_news
            job.wait_turn()
        if self._is_stale:
            self.history, self._is_stale = self._series.history(), False
        return self.history

    def updates(self, job: Job) -> Generator[History, None, None]:
        if self.history is not self.measure(job):
            yield self.history

    def close(self) -> None:  # noqa: B027 (Most hold nothing between calls.)
        pass

    @abstractmethod
    def _catch_up(self, job: Job) -> Iterator[bool]:
        """Adds what is new to the series. Pauses after each piece, with whether it held any."""
