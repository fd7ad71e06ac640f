"""A history that grows from a run's series, whether a process or a recording holds them."""

from collections.abc import Sequence

from tensorloupe.history.feed import Feed
from tensorloupe.history.figures import History
from tensorloupe.live.viewer.accumulator import Accumulator


class SeriesFeed(Feed):
    poll_seconds = 0.5

    def __init__(self, name: str, filters: Sequence[str]) -> None:
        self._series = Accumulator(name, filters)
        super().__init__()

    def _assembled(self) -> History:
        return self._series.history()
