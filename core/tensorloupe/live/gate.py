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
from types import CodeType
from typing import Literal, NamedTuple, TypeAlias, TypeVar

_T = TypeVar("_T")

Change: TypeAlias = Literal["weights", "buffers"]
"""An optimizer's step changes the first, and a training forward the second."""

TURN = 0.25
"""The most seconds that the trainer waits for one read, and only for one that it spoiled before."""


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


class Gate:
    def __init__(self) -> None:
        self.step = 0
        """How many steps have ended."""
        self.stepped = time.monotonic()
        """When the last one did."""
        self.followed = -math.inf
        """When a viewer last asked for the series."""
        self._pid = os.getpid()
        self._condition = threading.Condition()
        self._changing: dict[Change, Call | None] = {}
        self._changes: dict[Change, int] = {"weights": 0, "buffers": 0}
        self._between_steps = True
        self._turn_until = 0.0
        self._hold_until = 0.0
        self._hold_anywhere = False
        self._held = False

    # The trainer's side. In a forked child it does nothing, since the lock may be taken for good.

    def begin(self, change: Change, call: Call | None = None) -> None:
        """Before values change. One `end` answers any number of these, as does leaving `call`."""
        if os.getpid() == self._pid:
            with self._condition:
                self._wait_for_readers()
                self._between_steps = False
                self._changing[change] = call
                self._changes[change] += 1

    def end(self, change: Change) -> None:
        if os.getpid() == self._pid:
            with self._condition:
                self._changing.pop(change, None)
                self._grant_hold()

    def end_step(self, step: int) -> None:
        """Ends every change. The values are now those after `step` steps."""
        if os.getpid() == self._pid:
            with self._condition:
                self.step, self.stepped = step, time.monotonic()
                self._changing.clear()
                self._between_steps = True
                self._grant_hold()
                # Here too, since a loop may change values by hand before its next forward.
                self._wait_for_readers()

    def _wait_for_readers(self) -> None:
        turn_ends = time.monotonic() + TURN
        while True:
            until = max(min(self._turn_until, turn_ends), self._hold_until if self._held else 0.0)
            if (left := until - time.monotonic()) <= 0:
                return
            self._condition.wait(left)

    def _grant_hold(self) -> None:
        if not self._changing and (self._between_steps or self._hold_anywhere):
            self._held = time.monotonic() < self._hold_until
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

    def hold(self, seconds: float, *, anywhere: bool = False) -> bool:
        """Asks the trainer to stay between two steps for `seconds` from now. Whether it does yet.

        With `anywhere`, a rest inside a step will do: the weights are whole there too.
        """
        with self._condition:
            self._held = self.held
            self._hold_until = time.monotonic() + seconds
            self._hold_anywhere = anywhere
            self._end_abandoned()
            self._grant_hold()
            return self._held

    def prolong(self, seconds: float) -> bool:
        """False if the trainer is not held, or has been let go meanwhile."""
        with self._condition:
            if held := self.held:
                self._hold_until = time.monotonic() + seconds
                self._condition.notify_all()
            return held

    def release(self) -> None:
        with self._condition:
            self._held, self._hold_until = False, 0.0
            self._condition.notify_all()

    @property
    def held(self) -> bool:
        return self._held and time.monotonic() < self._hold_until

    @property
    def between_steps(self) -> bool:
        return self._between_steps
