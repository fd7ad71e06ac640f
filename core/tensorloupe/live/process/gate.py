"""Where a trainer and the readers of its values meet.

The trainer marks when it changes values, and waits for nobody unless asked to. A reader copies
first and checks afterwards that nothing changed meanwhile, so an idle process needs no turn.
"""

import math
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from tensorloupe.live.process.pace import Pace

_T = TypeVar("_T")

Change: TypeAlias = Literal["weights", "buffers"]
"""An optimizer's step changes the first, and a training forward the second."""

TURN = 0.25
"""The most seconds that the trainer waits for one read, and only for one that it spoiled before."""
LONGEST_HOLD = 300.0
"""The most that it waits at a time, for all readers together. It is well inside the ten minutes
after which NCCL gives up on a rank."""


class Busy(Exception):
    """The values are being changed. Ask again."""


class Call(NamedTuple):
    """The function in which a change is made. Not its frame, which would keep its tensors alive."""

    thread: int
    code: CodeType

    @property
    def is_running(self) -> bool:
        frame = sys._current_frames().get(self.thread)
        while frame and frame.f_code is not self.code:
            frame = frame.f_back
        return frame is not None


@dataclass(eq=False)
class Hold:
    """A reader's wish that the trainer wait."""

    until: float
    """When it lapses."""
    step: int = 0
    """The fewest steps that must have ended."""
    anywhere: bool = False
    """Whether a rest inside a step will do: the weights are whole there too."""
    is_granted: bool = False

    @property
    def stands(self) -> bool:
        return self.is_granted and time.monotonic() < self.until


class Gate:
    def __init__(self) -> None:
        self.step = 0
        """How many steps have ended."""
        self.stepped = time.monotonic()
        """When the last one did."""
        self.followed = -math.inf
        """When a viewer last asked for the series."""
        self.pace = Pace()
        self.is_waiting = False
        """Whether the trainer stands still for a reader, and not of its own accord."""
        self._pid = os.getpid()
        self._condition = threading.Condition()
        self._changing: dict[Change, Call | None] = {}
        self._changes: dict[Change, int] = {"weights": 0, "buffers": 0}
        self._between_steps = True
        self._turn_until = 0.0
        self._holds: tuple[Hold, ...] = ()
        self._is_beginning = False

    # The trainer's side. In a forked child it does nothing, since the lock may be taken for good.

    def begin(self, change: Change, call: Call | None = None) -> None:
        """Before values change. One `end` answers any number of these, as does leaving `call`."""
        if os.getpid() == self._pid:
            with self._condition:
                self.pace.thread, self._is_beginning = threading.get_ident(), True
                try:
                    self._grant_holds()
                    self._wait_for_readers()
                finally:
                    self._is_beginning = False
                self._between_steps = False
                self._changing[change] = call
                self._changes[change] += 1

    def end(self, change: Change) -> None:
        if os.getpid() == self._pid:
            with self._condition:
                self._changing.pop(change, None)
                self._grant_holds()

    def end_step(self, step: int) -> None:
        """Ends every change. The values are now those after `step` steps."""
        if os.getpid() == self._pid:
            with self._condition:
                if step == self.step + 1:
                    self.pace.tick()
                self.pace.stir()
                self.step, self.stepped = step, time.monotonic()
                self._changing.clear()
                self._between_steps = True
                self._grant_holds()
                # Here too, since a loop may change values by hand before its next forward.
                self._wait_for_readers()

    def _wait_for_readers(self) -> None:
        began = time.monotonic()
        try:
            while (left := self._waits_until(began) - time.monotonic()) > 0:
                self.is_waiting = True
                self._condition.wait(left)
        finally:
            if self.is_waiting:
                self.pace.excuse(time.monotonic() - began)
                self.is_waiting = False
            for hold in self._holds:
                hold.until = 0.0 if hold.is_granted else hold.until

    def _waits_until(self, began: float) -> float:
        held = max((hold.until for hold in self._holds if hold.is_granted), default=0.0)
        return max(min(self._turn_until, began + TURN), min(held, began + LONGEST_HOLD))

    def _grant_holds(self) -> None:
        """A step has not quite ended with the optimizer: a loop may go on to clip the weights, or
        to average them. So the trainer is stopped as it begins the next, unless none comes."""
        for hold in self._holds:
            if hold.is_granted or self._changing or self.step < hold.step:
                continue
            is_over = self._between_steps and (self._is_beginning or self.pace.is_late)
            hold.is_granted = is_over or hold.anywhere
        self._condition.notify_all()

    # The readers' side, for one thread at a time

    def _end_abandoned(self) -> None:
        """Ctrl+C in a notebook, or an optimizer out of memory, passes the hook that would."""
        for change, call in list(self._changing.items()):
            if call and not call.is_running:
                del self._changing[change]

    def read(self, copy: Callable[[], _T], *, buffer: bool = False) -> tuple[_T, int]:
        """What `copy` gave while nothing changed, and the step of that. Raises `Busy`."""
        changes: tuple[Change, ...] = ("weights", "buffers") if buffer else ("weights",)

        def marks() -> list[int]:
            return [self._changes[change] for change in changes]

        def is_still() -> bool:
            return self._changing.keys().isdisjoint(changes)

        try:
            for insist in False, True:
                with self._condition:
                    self._end_abandoned()
                    if insist:
                        self._turn_until = time.monotonic() + 2 * TURN
                        self._condition.wait_for(is_still, TURN)
                    if not is_still():
                        continue
                    before, step = marks(), self.step
                values = copy()
                with self._condition:
                    if marks() == before:
                        return values, step
            raise Busy
        finally:
            with self._condition:
                self._turn_until = 0.0
                self._condition.notify_all()

    def hold(self, hold: Hold) -> bool:
        """Asks the trainer to wait, or asks again with other terms. Whether it does yet."""
        with self._condition:
            if hold not in self._holds:
                self._holds += (hold,)
            hold.is_granted &= self.step >= hold.step
            self._end_abandoned()
            self._grant_holds()
            return hold.stands

    def prolong(self, hold: Hold, until: float) -> bool:
        """False if it has lapsed."""
        with self._condition:
            if is_alive := time.monotonic() < hold.until:
                hold.until = until
                self._condition.notify_all()
            return is_alive

    def release(self, hold: Hold | None = None) -> None:
        """That one, or all."""
        with self._condition:
            for each in self._holds if hold is None else (hold,):
                each.until = 0.0
            self._holds = tuple(each for each in self._holds if each.until)
            self._condition.notify_all()

    @property
    def held(self) -> bool:
        return any(hold.stands for hold in self._holds)

    @property
    def between_steps(self) -> bool:
        return self._between_steps
