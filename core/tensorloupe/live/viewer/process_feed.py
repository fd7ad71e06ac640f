"""The history of a running process."""

from collections.abc import Iterator, Sequence

from tensorloupe.engine.job import Job
from tensorloupe.live.rows.batch import START
from tensorloupe.live.viewer.feed import SeriesFeed
from tensorloupe.live.wire.client import Client, Ended, Unreachable
from tensorloupe.live.wire.sources import connect
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error


class ProcessFeed(SeriesFeed):
    """It stays with the process that it first reaches, and keeps its history when that ends."""

    def __init__(self, given: str | Source, filters: Sequence[str] = ()) -> None:
        self._source = source = Source.of_process(given) if isinstance(given, str) else given
        part = source.part
        if source.prefix or part not in ("", "gradients", "activations"):
            raise Error(f"{source} has no history of its own. Choose tensors with --filter.")
        within = [f"{part}/{pattern}" for pattern in filters or "*"]
        super().__init__(str(source), within if part else filters)
        self._client: Client | None = None
        self._cursor = START

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _catch_up(self, job: Job) -> Iterator[bool]:
        self._client = self._client or connect(self._source)
        more = not self.ended
        while more:
            try:
                batch = self._client.since(self._cursor)
            except Unreachable as reason:
                if isinstance(reason, Ended):
                    self.ended = str(reason)
                elif self._cursor == START:
                    raise
                return
            self._series.add(batch)
            self._cursor, more = batch.cursor, batch.more
            yield bool(len(batch.rows) or batch.alerts)
