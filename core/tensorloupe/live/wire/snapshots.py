"""A part of a running process as a snapshot. Its values are those of the moment they are read."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from types import NoneType

import numpy as np

from tensorloupe.live.wire import protocol
from tensorloupe.live.wire.client import PATIENCE, Client
from tensorloupe.live.wire.protocol import Message
from tensorloupe.live.wire.reads import Reading
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray, Unreadable
from tensorloupe.tensor.dtypes import Array, DType, as_dtype, is_numeric
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.regions import Region, Shape, as_key, extent
from tensorloupe.tensor.snapshot import Entry, Plain, Snapshot, Trait
from tensorloupe.tensor.text import counted

_ON_DEMAND = ("gradients", "activations")
"""A watched process keeps these only while someone looks, so the first look waits for a step."""
_WHY_NONE = {
    "": "It has given none to inspect_tensor yet.",
    "gradients": "They are taken from the steps after a viewer asks, and none has come.",
    "activations": "They are taken from the steps after a viewer asks, and none has come.",
    "evidence": "It is kept from the step at which values first go non-finite.",
    "inspected": "It has given none to inspect_tensor.",
}
_POLL = 0.1


class _Remote(LazyArray):
    __slots__ = ("_backing", "_reading", "name")
    portable = False

    def __init__(
        self, reading: Reading, name: str, dtype: DType, shape: Shape, backing: Backing
    ) -> None:
        super().__init__(dtype, shape)
        self._reading, self.name, self._backing = reading, name, backing

    @property
    def backing(self) -> Backing:
        return self._backing

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        if (copy := self._reading.copies.get(self.name)) is not None:
            return copy[as_key(region)]
        shape = extent(region)
        most = protocol.READ_BYTES // self.dtype.itemsize
        if prod(shape) <= most:
            return self._fetch(region)
        axis = next(axis for axis, length in enumerate(shape) if length > 1)
        rows = max(most // prod(shape[axis + 1 :]), 1)
        values = np.empty(shape, self.dtype)
        for start in range(0, shape[axis], rows):
            cut = slice(start, start + rows)
            part = (*region[:axis], region[axis][cut], *region[axis + 1 :])
            values[(*(slice(None),) * axis, cut)] = self.read(part)
        return values

    def _fetch(self, region: Region) -> Array:
        spans = [[span.start, span.stop, span.step] for span in region]
        about = {"name": self.name, "dtype": self.dtype.name, "shape": self.shape}
        reply, data = self._reading.ask({"ask": "read", **about, "region": spans})
        client = self._reading.client
        if reply.get("changed"):
            raise SourceChanged(f"{self.name} of {client.name} has changed its shape, or is gone.")
        with client.decoding():
            self._reading.note(self.name, reply)
            return np.frombuffer(data, self.dtype).reshape(extent(region))


@dataclass(frozen=True, eq=False, kw_only=True)
class LiveSnapshot(Snapshot):
    reading: Reading

    def span(self, name: str | None = None) -> tuple[int, int] | None:
        if name is None:
            return self.reading.spans.get(None)
        array = self.entry(name).array
        return self.reading.spans.get(array.name) if isinstance(array, _Remote) else None

    def late_findings(self) -> tuple[Finding, ...]:
        return self.reading.findings()

    def close(self) -> None:
        if self.owns_files:
            self.reading.client.close()


def snapshot_of(client: Client, part: str = "", *, wait: bool = True) -> LiveSnapshot:
    """The caller keeps the client. With `wait`, a part that stays empty is an `Error`."""
    return listed(Reading(client, part), wait)


def listed(reading: Reading, wait: bool) -> LiveSnapshot:
    client, part = reading.client, reading.part
    name = reading.name
    patience = PATIENCE / 2 if part in _ON_DEMAND and not reading.holder else 0
    deadline = time.monotonic() + patience
    while not (reply := reading.ask({"ask": "list"})[0]).get("tensors") and wait:
        if time.monotonic() > deadline or part not in client.status().parts:
            raise Error(f"{name} has no tensors. {_WHY_NONE[part]}")
        time.sleep(_POLL)
    with client.decoding():
        tensors = protocol.field(reply, "tensors", list)
        entries = {protocol.field(each, "name", str): _entry(reading, each) for each in tensors}
        told = (protocol.field(each, "step", int, NoneType) for each in tensors)
        now = protocol.field(reply, "step", int)
        steps = {now if each is None else each for each in told} or {now}
        reading.has_buffers = any(each.get("buffer") for each in tensors)
        findings = tuple(_what_it_lacks(name, reply))
    reading.names = set(entries)
    metadata: dict[str, Plain] = {"step": max(steps)}
    if len(steps) > 1:
        metadata["earliest_step"] = min(steps)
    return LiveSnapshot(
        name,
        "live",
        entries,
        metadata,
        findings,
        owns_files=False,
        traits=Trait.LIVE,
        reading=reading,
    )


def _what_it_lacks(name: str, listing: Message) -> Iterator[Finding]:
    tensors = listing["tensors"]
    if shards := sum(bool(each.get("shard")) for each in tensors):
        message = (
            f"{name} is one rank's piece of a model: other ranks hold the rest of "
            f"{counted(shards, 'tensor')}."
        )
        yield Finding("piece", "warning", (), message)
    if cut := tuple(each["name"] for each in tensors if each.get("cut")):
        message = (
            f"{name} has only some of the values of {counted(len(cut), 'tensor')}, and nothing is "
            "known of the rest. A larger max_kept_bytes makes room."
        )
        yield Finding("left_out", "warning", cut, message)
    if listing.get("dropped"):
        message = (
            f"{name} has only the names that were inspected last, and nothing is known of the "
            "others. A larger max_tracked_tensors makes room."
        )
        yield Finding("left_out", "warning", (), message)


def _entry(reading: Reading, told: Message) -> Entry:
    name, kind, stored, device, note = (
        protocol.field(told, key, str) for key in ("name", "dtype", "type", "device", "note")
    )
    try:
        dtype = as_dtype(kind)
    except Error:
        raise ValueError(f"{name!r} has the unknown type {kind!r}") from None
    shape = tuple(protocol.field(told, "shape", list))
    is_shape = len(shape) <= 64 and all(type(n) is int and n >= 0 for n in shape)
    if not (is_numeric(dtype) and is_shape and prod(filter(None, shape)) < 2**60):
        raise ValueError(f"{name!r} has an impossible type or shape")
    storage, size = (protocol.field(told, key, int) for key in ("storage", "storage_bytes"))
    backing = Backing(stored, 8 * dtype.itemsize, size, (reading, storage), device, moving=True)
    array: LazyArray = _Remote(reading, name, dtype, shape, backing)
    if reason := protocol.field(told, "unreadable", str, NoneType):
        array = Unreadable(dtype, shape, reason, backing)
    return Entry(array, note=note, is_share=bool(told.get("shard")))
