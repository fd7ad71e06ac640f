"""What has been recorded so far, whatever the framework: passes, calls, and their values."""

import json
from collections import Counter
from dataclasses import dataclass, field

from tensorloupe.formats.common import limits
from tensorloupe.formats.trace.manifest import fields_of
from tensorloupe.formats.trace.names import place_of
from tensorloupe.formats.trace.writer import TraceWriter
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.calls import Call, Pass, Phase, Port, Sketch
from tensorloupe.tensor.text import byte_size

_LISTING_BYTES = 100
"""What a tensor takes in the header, beside its name."""
_HEADER_BYTES = limits.HEADER_BYTES * 3 // 4
"""The rest is for weights and tokens."""


class Full(Exception):
    """Nothing more fits. The message is a clause that says why."""


@dataclass(eq=False)
class Draft:
    """A call that may still be running."""

    stage: "Stage"
    module: str
    kind: str
    parent: "Draft | None"
    repeat: int
    """How often the pass had called its module before."""
    rank: tuple[int, ...]
    """Sorts the calls of its pass."""
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    precision: float = 0.0
    gradients: list[Sketch] = field(default_factory=list)
    ended: bool = False

    @property
    def place(self) -> str:
        return place_of(self.stage.number, self.stage.phase, self.module, self.repeat)

    def call(self, parent: int | None) -> Call:
        ports = tuple(self.inputs), tuple(self.outputs)
        gradients = tuple(self.gradients)
        return Call(self.module, self.kind, parent, *ports, self.precision, gradients, self.ended)


@dataclass(eq=False)
class Stage:
    """A pass that may still be running."""

    number: int
    phase: Phase
    drafts: list[Draft] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def begin(self, module: str, kind: str, parent: Draft | None) -> Draft:
        rank = (*(parent.rank if parent else ()), len(self.drafts))
        self.drafts.append(Draft(self, module, kind, parent, self.counts[module], rank))
        self.counts[module] += 1
        return self.drafts[-1]

    def finished(self) -> Pass:
        drafts = sorted(self.drafts, key=lambda draft: draft.rank)
        places: dict[Draft | None, int] = {draft: at for at, draft in enumerate(drafts)}
        return Pass(self.number, self.phase, tuple(d.call(places.get(d.parent)) for d in drafts))


class Ledger:
    def __init__(self, writer: TraceWriter, budget: int | None) -> None:
        self.writer = writer
        self.stages: list[Stage] = []
        self.forward: Stage | None = None
        """The latest forward pass."""
        self._budget = budget
        self._spent = self._header = 0

    def new_pass(self) -> Stage:
        self.forward = Stage(self.forward.number + 1 if self.forward else 0, "forward")
        self.stages.append(self.forward)
        return self.forward

    def keep(self, name: str, array: LazyArray) -> str:
        self._spent += array.nbytes
        if self._budget is not None and self._spent > self._budget:
            raise Full(f"its budget of {byte_size(self._budget)} was used up")
        self._list(len(json.dumps(name)) + _LISTING_BYTES)
        return self.writer.add(name, array)

    def count(self, draft: Draft) -> None:
        """Once for each call, when it has all its values."""
        size = len(json.dumps(json.dumps(fields_of(draft.call(0)))))
        self._list(size + len(draft.gradients) * 2 * (len(draft.place) + 2 * _LISTING_BYTES))

    def _list(self, size: int) -> None:
        self._header += size
        if self._header > _HEADER_BYTES:
            raise Full("one file cannot list more calls")

    def passes(self) -> tuple[Pass, ...]:
        return tuple(stage.finished() for stage in self.stages if stage.drafts)
