"""A page's connection to one process, which stays that one even if another takes its name."""

import threading

from tensorloupe.live.wire.client import Client
from tensorloupe.live.wire.snapshots import snapshot_of
from tensorloupe.live.wire.sources import connect
from tensorloupe.storage.source import Source
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.process.copies import copying


class Connection:
    """Only `close` is for the GUI thread."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._client: Client | None = None
        self._is_closed = False
        self._connecting = threading.Lock()

    @property
    def client(self) -> Client:
        with self._connecting:
            self._client = self._client or connect(self.source)
        if self._is_closed:
            self._client.close()
        return self._client

    def part(self, part: str) -> Snapshot:
        """As it is now, which may be empty. It reads no values."""
        return copying(snapshot_of(self.client, part, wait=False), holds=True)

    def snapshot(self) -> Snapshot:
        """What its source names."""
        snapshot, prefix = snapshot_of(self.client, self.source.part), self.source.prefix
        return snapshot.subtree(prefix) if prefix else snapshot

    def close(self) -> None:
        self._is_closed = True
        if self._client:
            self._client.close()
