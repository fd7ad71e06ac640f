"""One pass as a graph: its values in order, whose code made each, and from what."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.calls import Call, Pass, Port, Sketch, Trace
from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.snapshot import Snapshot

_RECENT = 8
"""Code that was not recorded is taken to work with so many of the latest values."""


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    name: str
    array: LazyArray
    order: int
    maker: int | None
    """The call whose own code made it. None for what the pass was given."""
    sources: tuple["Value", ...]
    """All that it may have been computed from."""


class Flow:
    """Only real-valued results are values. Ids, positions and masks are the prompt's matter."""

    def __init__(
        self, snapshot: Snapshot, trace: Trace, run: Pass, is_ignored: Callable[[str], bool]
    ) -> None:
        self.snapshot, self.trace, self.run, self.calls = snapshot, trace, run, run.calls
        self.values: dict[str, Value] = {}
        self.takers: dict[Value, list[int]] = defaultdict(list)
        self.ends = [len(self.calls)] * len(self.calls)
        """For each call, the place of the first that is not within it."""
        self._is_ignored = is_ignored
        self._walk()

    def _walk(self) -> None:
        running: list[int] = []
        seen: dict[int | None, list[Value]] = defaultdict(list)

        def at_hand(call: int | None) -> list[Value]:
            return [*(() if call is None else self.inputs(call)), *seen[call][-_RECENT:]]

        def end(place: int, before: int) -> None:
            call = self.calls[place]
            self.ends[place] = before
            step = -1 if self._adds_first(place) else 1  # The sum is made first.
            sources = at_hand(place if call.inputs or seen[place] else call.parent)
            seen[call.parent] += self._add(call, call.outputs[::step], place, sources)
            for value in self.taken(place)[1:]:
                self.takers[value].append(place)

        for place, call in enumerate(self.calls):
            while running and running[-1] != call.parent:
                end(running.pop(), place)
            for value in self._add(call, call.inputs, call.parent, at_hand(call.parent)):
                self.takers[value].append(place)
            running.append(place)
        while running:
            end(running.pop(), len(self.calls))

    def _add(
        self, call: Call, ports: Sequence[Port], maker: int | None, sources: Sequence[Value]
    ) -> list[Value]:
        for port in ports:
            entry = self.snapshot.entries.get(port.tensor)
            if entry and port.tensor not in self.values and _is_value(port, entry.array):
                owner = call.module if maker is None else self.calls[maker].module
                if not (self._is_ignored(port.tensor) or self._is_ignored(owner)):
                    self.values[port.tensor] = Value(
                        port.tensor, entry.array, len(self.values), maker, tuple(sources)
                    )
        return self._among(ports)

    def _among(self, ports: Sequence[Port]) -> list[Value]:
        return [self.values[port.tensor] for port in ports if port.tensor in self.values]

    def inputs(self, call: int) -> list[Value]:
        return self._among(self.calls[call].inputs)

    def outputs(self, call: int) -> list[Value]:
        return self._among(self.calls[call].outputs)

    def taken(self, call: int) -> list[Value]:
        """Its first input, and the sum if it works on that."""
        return self.inputs(call)[:1] + (self.outputs(call)[1:] if self._adds_first(call) else [])

    def _adds_first(self, place: int) -> bool:
        """Whether it is a norm that adds its two inputs, and returns their sum as well."""
        call, entries = self.calls[place], self.snapshot.entries
        if not (len(call.inputs) == len(call.outputs) == 2 and self.is_leaf(place)):
            return False
        shapes = {entries[port.tensor].array.shape for port in (*call.inputs, *call.outputs)}
        return len(shapes) == 1 and {len(each.shape) for each in self.weights(place)} == {1}

    def is_dropout(self, call: int | None) -> bool:
        return call is not None and self.is_leaf(call) and "drop" in self.calls[call].kind.lower()

    def around(self, call: int | None) -> Iterator[int]:
        """A call and those that it ran within, from the innermost."""
        while call is not None:
            yield call
            call = self.calls[call].parent

    def within(self, call: int) -> range:
        return range(call, self.ends[call])

    def is_leaf(self, call: int) -> bool:
        return self.ends[call] == call + 1

    def is_lone(self, value: Value) -> bool:
        """Whether it was noted down with nothing about what made it."""
        return value.maker is not None and not self.calls[value.maker].kind

    def module(self, call: int | None) -> str:
        return "" if call is None else self.calls[call].module

    def weights(self, call: int) -> Sequence[Sketch]:
        return self.trace.weights.get(self.calls[call].module, ())

    def weight_count(self, call: int) -> int:
        """Of all the calls within it too."""
        return self._counts[self.ends[call]] - self._counts[call]

    @cached_property
    def _counts(self) -> list[int]:
        counts = [0]
        for call in range(len(self.calls)):
            counts.append(counts[-1] + sum(prod(each.shape) for each in self.weights(call)))
        return counts

    @cached_property
    def givers(self) -> dict[Value, list[int]]:
        """The calls that have a value as their first output, from the outermost."""
        found = defaultdict(list)
        for call in range(len(self.calls)):
            for value in self.outputs(call)[:1]:
                found[value].append(call)
        return found

    @cached_property
    def beginners(self) -> list[int]:
        """The calls that took ids or positions, and no value."""
        return [n for n, call in enumerate(self.calls) if call.inputs and not self.inputs(n)]

    @cached_property
    def tops(self) -> list[int]:
        return [place for place, call in enumerate(self.calls) if call.parent is None]

    @cached_property
    def results(self) -> list[Value]:
        """What the pass answered, or else its last value."""
        last = next((call for call in reversed(self.tops) if self.calls[call].kind), None)
        return (last is not None and self.outputs(last)) or list(self.values.values())[-1:]


def is_mask(port: Port) -> bool:
    return "mask" in port.slot.lower()


def _is_value(port: Port, array: LazyArray) -> bool:
    is_real = kind_of(array.dtype) is Kind.FLOAT and not isinstance(array, Unreadable)
    return is_real and array.size > 0 and not is_mask(port)
