"""What the arrays of one live snapshot share, and whether their values were of one step."""

import threading
from dataclasses import dataclass, field

from tensorloupe.live.wire import protocol
from tensorloupe.live.wire.client import Client, Overtaken
from tensorloupe.live.wire.holds import MEETING, Claim
from tensorloupe.live.wire.protocol import Message
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding


@dataclass(eq=False)
class Reading:
    client: Client
    part: str
    holder: str | None = None
    """While a step is kept for it."""
    insists: bool = False
    """Whether it is an `Error` if the process goes on. Otherwise it is a finding."""
    kept_step: int | None = None
    is_midway: bool = False
    """Whether the process was held inside a step."""
    other: "Reading | None" = None
    """The one that it is to be of the same step as."""
    names: set[str] = field(default_factory=set)
    has_buffers: bool = False
    copies: dict[str, Array] = field(default_factory=dict)
    spans: dict[str | None, tuple[int, int]] = field(default_factory=dict)
    """By the process's name for the tensor, and under None for all of them."""
    stirred: str | None = None
    """A tensor that changed while the process was held."""
    turn: threading.RLock = field(default_factory=threading.RLock)
    """For whoever holds the process for a while, on behalf of a reading that is shared."""
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def name(self) -> str:
        return f"{self.client.name}/{self.part}" if self.part else self.client.name

    def follow(self, claim: Claim) -> None:
        self.holder = claim.holder if claim.is_held else None
        self.is_midway = claim.is_held and claim.is_midway
        self.kept_step = claim.step if claim.is_held and not claim.is_midway else None

    def start_afresh(self) -> None:
        self.spans.pop(None, None)
        self.holder = self.kept_step = self.other = self.stirred = None
        self.is_midway = False

    def ask(self, request: Message) -> tuple[Message, bytes]:
        request = {**request, "part": self.part}
        try:
            return self.client.ask(request | {"holder": self.holder})
        except Overtaken:
            if self.insists:
                raise
            self.holder = self.kept_step = None
            return self.client.ask(request)

    def note(self, name: str, reply: Message) -> None:
        """Each name that is given to `inspect_tensor` counts steps of its own, yet a whole round
        of them is one step."""
        step, kept = protocol.field(reply, "step", int), self.kept_step
        with self._lock:
            for key, at in (name, step), (None, step if kept is None else max(step, kept)):
                first, last = self.spans.get(key, (at, at))
                self.spans[key] = min(first, at), max(last, at)
            if reply.get("stirred"):
                self.stirred = self.stirred or name

    def findings(self) -> tuple[Finding, ...]:
        if (span := self.spans.get(None)) is None:
            return ()
        sentences = filter(None, (self._mixture(*span), self._gap(*span)))
        return tuple(Finding("several_steps", "warning", (), told, span[0]) for told in sentences)

    def _mixture(self, first: int, last: int) -> str:
        if first != last:
            cause = "the process could not be held for as long as they were read"
            if self.is_midway:
                cause = "the process rests half way through a step"
            return (
                f"The values of {self.name} come from steps {first:,} to {last:,}, since {cause}."
            )
        if self.stirred is not None:
            return (
                f"The values of {self.name} are not all of step {first:,}: {self.stirred} changed "
                "while they were read, outside of any step that the probe sees."
            )
        return ""

    def _gap(self, first: int, last: int) -> str:
        other = self.other
        if other is None or (span := other.spans.get(None)) is None:
            return ""
        advice = "To compare them as they are, keep or export a step of one."
        if span != (first, last) and span[0] == span[1] and first == last:
            return (
                f"{other.name} is at step {span[0]:,} and {self.name} at step {first:,}, and the "
                f"one behind would not have caught up within {MEETING:g} seconds. {advice}"
            )
        midway = [each.name for each in (other, self) if each.is_midway and each.has_buffers]
        if midway and not self.client.reaches_same(other.client):
            return (
                f"{other.name} and {self.name} are not both at the end of step {first:,}: "
                f"{midway[0]} is inside the next, whose forward pass may have changed its "
                f"buffers. {advice}"
            )
        return ""
