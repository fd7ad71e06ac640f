"""A process's tensors, each fetched whole when it is first read.

A picture, its statistics and the value under the pointer then belong to one step, cost the process
one read, and outlive it.
"""

import threading
import time
from collections import OrderedDict
from contextlib import nullcontext
from dataclasses import replace

from tensorloupe.live.wire.moments import holding_still
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray, Unreadable
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.regions import Region, Shape, as_key
from tensorloupe.tensor.snapshot import Snapshot

ROOM = 400 << 20
"""In bytes, for one snapshot. Beyond it, the copy that was read longest ago is let go."""
_LARGEST = ROOM // 2
_SLOW_ASKING, _SLOW_COPYING = 0.002, 3e8
"""Seconds for a request, and bytes in a second."""


class _Room:
    def __init__(self) -> None:
        self._copies: OrderedDict[str, Array] = OrderedDict()
        self._used = 0
        self._lock = threading.Lock()

    def get(self, name: str) -> Array | None:
        with self._lock:
            if name in self._copies:
                self._copies.move_to_end(name)
            return self._copies.get(name)

    def put(self, name: str, values: Array) -> None:
        with self._lock:
            self._copies[name] = values
            self._used += values.nbytes
            while self._used > ROOM:
                self._used -= self._copies.popitem(last=False)[1].nbytes


class Copied(LazyArray):
    """One that is too large to copy is read from the process each time."""

    __slots__ = ("_fetching", "_holds", "_name", "_remote", "_room", "_snapshot", "seconds")
    portable = False

    def __init__(self, snapshot: Snapshot, name: str, room: _Room, holds: bool) -> None:
        self._remote = snapshot.entries[name].array
        super().__init__(self._remote.dtype, self._remote.shape)
        self._snapshot, self._name, self._room = snapshot, name, room
        self._holds, self._fetching = holds, threading.Lock()
        self.seconds = 0.0
        """For which the process has been read."""

    @property
    def is_here(self) -> bool:
        return not self.size or self._room.get(self._name) is not None

    @property
    def steps(self) -> tuple[int, int] | None:
        """The first and the last from which it has been read."""
        return self._snapshot.span(self._name)

    @property
    def backing(self) -> Backing:
        return self._remote.backing

    @property
    def strides(self) -> Shape:
        return self._remote.strides

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        if self.size * self.dtype.itemsize > _LARGEST:
            return self._fetch(region)
        with self._fetching:
            if (values := self._room.get(self._name)) is None:
                self._room.put(self._name, values := self._fetch(None))
        return values[as_key(region)]

    def _fetch(self, region: Region | None) -> Array:
        start = time.monotonic()
        is_held = self._holds and region is None
        with holding_still(self._remote) if is_held else nullcontext():
            values = self._remote.values(region)
        # Whatever takes longer than a slow copy was spent waiting for the step, at no cost to it.
        self.seconds += min(time.monotonic() - start, _SLOW_ASKING + values.nbytes / _SLOW_COPYING)
        return values


def copying(snapshot: Snapshot, *, holds: bool = False) -> Snapshot:
    """With `holds`, the process waits for each copy that takes several requests."""
    room = _Room()
    entries = {
        name: entry
        if isinstance(entry.array, Unreadable)
        else replace(entry, array=Copied(snapshot, name, room, holds))
        for name, entry in snapshot.entries.items()
    }
    return replace(snapshot, entries=entries)


def steps_text(span: tuple[int, int]) -> str:
    first, last = span
    return f"step {first:,}" if first == last else f"steps {first:,} to {last:,}"
