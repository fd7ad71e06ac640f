"""What a process answers. Nothing here writes to the program's values or to the store."""

import os
import socket
import threading
import time
from collections.abc import Callable
from math import prod
from types import NoneType
from typing import TypeAlias

import numpy as np

from tensorloupe import __version__
from tensorloupe.live.inspector.shelf import Shelf
from tensorloupe.live.inspector.store import Store
from tensorloupe.live.process.exhibit import Exhibit
from tensorloupe.live.process.gate import Busy, Gate
from tensorloupe.live.process.trouble import Trouble
from tensorloupe.live.wire import protocol
from tensorloupe.live.wire.leases import Lapsed, Lease, Leases
from tensorloupe.live.wire.protocol import Message, field
from tensorloupe.storage.source import PARTS
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.dtypes import Array, is_numeric
from tensorloupe.tensor.regions import Region, extent

Reply: TypeAlias = tuple[bytes, bytes | memoryview]
_Answer: TypeAlias = tuple[Message, bytes | memoryview]

_MOST_LINKS = 200
_LAST_CALL = 2.0


def refusal(sentence: str) -> Reply:
    return protocol.encode({"error": sentence}), b""


class Answers:
    """Without an exhibit, the shelf is all that there is, and the gate has no trainer."""

    def __init__(
        self, store: Store, gate: Gate, shelf: Shelf, exhibit: Exhibit | None, trouble: Trouble
    ) -> None:
        self.name = ""
        self.rank: int | None = None
        self._store, self._gate, self._trouble = store, gate, trouble
        self._shelf, self._exhibit = shelf, exhibit
        self._leases = Leases(gate, shelf)
        self._caught_up = threading.Event()
        self._quick = {"status": self._status, "since": self._since, "relations": self._relations}
        self._slow = {
            "list": self._list,
            "read": self._read,
            "hold": self._hold,
            "renew": self._renew,
            "release": self._release,
        }

    def reads_values(self, request: Message) -> bool:
        """Such requests are all answered by one thread."""
        return isinstance(ask := request.get("ask"), str) and ask in self._slow

    def busy(self) -> Reply:
        return protocol.encode({"busy": True}), b""

    def answer(self, request: Message) -> Reply:
        """Raises nothing, and logs nothing: what goes wrong is the viewer's to hear."""
        try:
            if request.get("version") != protocol.VERSION:
                return refusal(protocol.mismatch("The viewer", request))
            handler: Callable[[Message], _Answer] | None
            if (handler := (self._quick | self._slow).get(field(request, "ask", str))) is None:
                return refusal(
                    f"The process runs tensorloupe {__version__}, which knows no such request."
                )
            message, data = handler(request)
            if max(len(header := protocol.encode(message)), len(data)) > protocol.REPLY_BYTES:
                return refusal(f"The answer would pass {protocol.REPLY_BYTES:,} bytes.")
            return header, data
        except Busy:
            return self.busy()
        except Lapsed as error:
            return protocol.encode({"error": str(error), "lapsed": True}), b""
        except Error as error:
            return refusal(str(error))
        except Exception as error:
            return refusal(f"The process could not answer: {type(error).__name__}: {error}.")

    # From the store

    def _status(self, _: Message) -> _Answer:
        gate, shelf = self._gate, self._shelf
        clock = gate if self._exhibit else shelf
        parts = shelf.parts()
        if self._exhibit:
            parts = (*self._exhibit.parts(), *(("inspected",) if "" in parts else ()))
        state = "between steps" if gate.between_steps else "in a step"
        return {
            "name": self.name,
            "pid": os.getpid(),
            "host": socket.gethostname(),
            "rank": self.rank,
            "step": clock.step,
            "state": "held" if gate.held else state,
            "quiet": time.monotonic() - clock.stepped,
            "parts": parts,
            "troubles": self._trouble.sentences,
        }, b""

    def _since(self, request: Message) -> _Answer:
        rows, alerts = map(int, field(request, "cursor", list))
        caught_up = self._caught_up
        batch = self._store.since((rows, alerts))
        self._gate.followed = time.monotonic()
        if not batch.more:
            caught_up.set()
        header, data = batch.encoded()
        return {"batch": header}, data

    def await_follower(self) -> None:
        """A run often ends right after its first NaN. A viewer that follows gets a last turn."""
        self._caught_up = threading.Event()
        self._caught_up.wait(max(self._gate.followed + _LAST_CALL - time.monotonic(), 0.0))

    def _relations(self, request: Message) -> _Answer:
        """Ids change with every call of `inspect_tensor`, so links are told between names."""
        name = field(request, "name", str)
        newest = self._store.newest(name)
        if newest is None or (lifecycle := self._store.lifecycle(newest)) is None:
            return {"tracked": False}, b""
        names = {info.id: info.name for info, _ in self._store.tensors()}
        made_from, used_by = {}, {}
        for each in self._store.dependencies():
            source, target = names.get(each.source), names.get(each.target)
            if target == name and source is not None:
                made_from[source, each.operation] = each.weight
            if source == name and target is not None:
                used_by[target, each.operation] = each.weight
        return {
            "tracked": True,
            "made_from": [[*key, weight] for key, weight in made_from.items()][-_MOST_LINKS:],
            "used_by": [[*key, weight] for key, weight in used_by.items()][-_MOST_LINKS:],
            "events": [[event.kind, event.time] for event in lifecycle.events],
            "access_count": lifecycle.access_count,
        }, b""

    # Values

    def _shown(self, request: Message) -> tuple[Exhibit, str]:
        if (part := field(request, "part", str)) not in PARTS:
            raise Error(f"A process has no part named {part!r}.")
        if part == "inspected":
            return self._shelf, ""
        return self._exhibit or self._shelf, part

    def _lease(self, request: Message) -> Lease | None:
        """Renewed, if the request is a holder's."""
        self._leases.clear_lapsed()
        holder = field(request, "holder", str, NoneType)
        return None if holder is None else self._leases.renewed(holder)

    def _list(self, request: Message) -> _Answer:
        (exhibit, part), lease = self._shown(request), self._lease(request)
        step = (self._gate if self._exhibit else self._shelf).step
        storages: dict[object, int] = {}
        tensors = []
        for name, item in (lease.items if lease else exhibit.items(part)).items():
            array = item.entry.array
            backing = array.backing
            storage = name if backing.key is None else backing.key
            tensors.append(
                {
                    "name": name,
                    "dtype": array.dtype.name if is_numeric(array.dtype) else "uint8",
                    "type": backing.type_name,
                    "shape": array.shape,
                    "device": backing.device,
                    "storage": storages.setdefault(storage, len(storages)),
                    "storage_bytes": backing.nbytes,
                    "note": item.entry.note,
                    "step": item.step,
                    "buffer": item.buffer,
                    "shard": item.shard,
                    "cut": item.cut,
                    "unreadable": _why_unreadable(name, array),
                }
            )
        return {"step": step, "tensors": tensors, "dropped": exhibit.has_dropped_names}, b""

    def _read(self, request: Message) -> _Answer:
        name = field(request, "name", str)
        (exhibit, part), lease = self._shown(request), self._lease(request)
        item = lease.items.get(name) if lease else exhibit.item(part, name)
        if item is None:
            return {"changed": True}, b""
        array = item.entry.array
        if reason := _why_unreadable(name, array):
            raise Error(reason)
        if (request.get("dtype"), request.get("shape")) != (array.dtype.name, list(array.shape)):
            return {"changed": True}, b""
        region = _region(field(request, "region", list), array)

        def copy() -> Array:
            return np.array(array.read(region), array.dtype, order="C")

        if item.step is None:
            values, step = self._gate.read(copy, buffer=item.buffer)
        else:
            values, step = copy(), item.step
        self._lease(request)  # The hold may have run out during the read.
        stirred = lease is not None and lease.has_changed(name)
        return {"step": step, "stirred": stirred}, values.reshape(-1).view(np.uint8).data

    # Keeping a step

    def _hold(self, request: Message) -> _Answer:
        self._leases.clear_lapsed()
        caller = field(request, "caller", list, NoneType)
        return self._leases.ask(
            field(request, "holder", str),
            *self._shown(request),
            step=field(request, "step", int, NoneType) or 0,
            anywhere=field(request, "anywhere", bool),
            thread=caller[1] if caller and caller[0] == os.getpid() else None,
        ), b""

    def _renew(self, request: Message) -> _Answer:
        self._lease(request)
        return {}, b""

    def _release(self, request: Message) -> _Answer:
        self._leases.release(field(request, "holder", str))
        return {}, b""


def _why_unreadable(name: str, array: LazyArray) -> str | None:
    if isinstance(array, Unreadable):
        return array.reason
    return None if is_numeric(array.dtype) else f"{name} holds no numbers, and only those are sent."


def _region(spans: list[list[int]], array: LazyArray) -> Region:
    region = tuple(range(*span) for span in spans)
    if len(region) != len(array.shape) or not all(
        span.step > 0 and 0 <= span.start < span.stop and span[-1] < length
        for span, length in zip(region, array.shape, strict=True)
    ):
        raise Error("The region is not inside the tensor.")
    if prod(extent(region)) * array.dtype.itemsize > protocol.READ_BYTES:
        raise Error(f"One request reads at most {protocol.READ_BYTES:,} bytes.")
    return region
