"""What a program that calls `inspect_tensor` shows: the newest copy of each name."""

import threading
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field

from tensorloupe.anatomy.names.regimes import ACTIVATIONS, GRADIENTS
from tensorloupe.live.inspector.config import InspectorConfig
from tensorloupe.live.inspector.kept import Kept
from tensorloupe.live.inspector.records import TensorInfo
from tensorloupe.live.process.exhibit import Exhibit, Item
from tensorloupe.live.process.pace import Pace
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray, Unreadable
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.dtypes import is_numeric
from tensorloupe.tensor.snapshot import Entry


@dataclass(slots=True)
class _Round:
    """A program tells of no steps, so one is taken to end when a name comes again."""

    names: set[str] = field(default_factory=set)
    before: set[str] = field(default_factory=set)


class Shelf(Exhibit):
    """It shares the store's copies, and may outlast them within a budget of the same size."""

    def __init__(self, config: InspectorConfig, *, sorting: bool) -> None:
        """With `sorting`, a name such as `activations/x` is shown as `x` in that part."""
        self._sorting = sorting
        self.step = 0
        self.stepped = time.monotonic()
        self.pace = Pace()
        self._config = config
        self._lock = threading.RLock()
        self._parts: dict[str, dict[str, Item]] = {"": {}, "gradients": {}, "activations": {}}
        self._names: OrderedDict[str, set[tuple[str, str]]] = OrderedDict()
        self._copies: OrderedDict[tuple[str, str], int] = OrderedDict()
        """The sizes of those larger than a sample. Here and in `_names`, the stalest is first."""
        self._bytes = 0
        self._rounds: dict[str, _Round] = {part: _Round() for part in self._parts}

    def put(self, part: str, info: TensorInfo, kept: Kept) -> None:
        """`kept` is of the tensor or of its gradient, as `part` says."""
        name, values = info.name, kept.sample if kept.copy is None else kept.copy
        stored = values.dtype.name if part else info.dtype
        if self._sorting and not part and name.startswith((GRADIENTS, ACTIVATIONS)):
            part, _, name = name.partition("/")
        size = info.stats.count * values.itemsize
        backing = Backing(stored, 8 * values.itemsize, size, None, info.device, resident=True)
        array: LazyArray
        if is_numeric(values.dtype) and values.size == info.stats.count:
            array = InMemory(values.reshape(info.shape), backing)
        elif is_numeric(values.dtype):
            array = Unreadable(values.dtype, info.shape, _only_a_sample(name), backing)
        else:
            array = Unreadable(
                values.dtype, info.shape, f"Only numbers are kept, not {name}.", backing
            )
        with self._lock:
            if info.step > self.step:
                self.pace.tick()
            self.pace.stir()
            self.step, self.stepped = max(self.step, info.step), time.monotonic()
            self._advance(part, name)
            self._parts[part][name] = Item(Entry(array, note=info.operation or ""), info.step)
            self._names.setdefault(info.name, set()).add((part, name))
            self._names.move_to_end(info.name)
            self._bytes -= self._copies.pop((part, name), 0)
            if kept.copy is not None:
                self._copies[part, name] = size
                self._bytes += size
            self._trim()

    def clear(self) -> None:
        with self._lock:
            self._parts = {part: {} for part in self._parts}
            self._rounds = {part: _Round() for part in self._parts}
            self._names.clear()
            self._copies.clear()
            self.step = self._bytes = 0
            self.has_dropped_names = False

    def _advance(self, part: str, name: str) -> None:
        now = self._rounds[part]
        if name in now.names or len(now.names) >= self._config.max_tracked_tensors:
            self.offer(part)
            now.before, now.names = now.names, set()
        now.names.add(name)

    def offer_if_whole(self, part: str) -> None:
        with self._lock:
            now = self._rounds.get(part, _Round())
            if now.names >= now.before:
                self.offer(part)

    def _trim(self) -> None:
        while len(self._names) > self._config.max_tracked_tensors:
            self.has_dropped_names = True
            for part, name in self._names.popitem(last=False)[1]:
                self._parts[part].pop(name, None)
                self._bytes -= self._copies.pop((part, name), 0)
        while self._bytes > self._config.max_kept_bytes:
            (part, name), size = self._copies.popitem(last=False)
            self._bytes -= size
            entry, step, *_ = self._parts[part][name]
            array = entry.array
            lost = Unreadable(array.dtype, array.shape, _only_a_sample(name), array.backing)
            self._parts[part][name] = Item(Entry(lost, note=entry.note), step)

    def items(self, part: str) -> Mapping[str, Item]:
        with self._lock:
            return dict(self._parts.get(part, {}))

    def item(self, part: str, name: str) -> Item | None:
        return self._parts.get(part, {}).get(name)

    def parts(self) -> tuple[str, ...]:
        return tuple(part for part, items in self._parts.items() if items)


def _only_a_sample(name: str) -> str:
    return f"Only a sample of {name} is kept; a larger max_kept_bytes would keep its values."
