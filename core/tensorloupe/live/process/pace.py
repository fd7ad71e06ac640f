"""How fast a program takes its steps, by which one that is slow is told from one that rests."""

import statistics
import threading
import time
from collections import deque

IDLE_SECONDS = 3.0
"""A program is idle after so long without a step, or after `_IDLE_STEPS` of its usual ones."""
_IDLE_STEPS = 5
_LATE_SECONDS, _LATE_STEPS = 0.25, 1.5


class Pace:
    """The program's thread writes, and any other reads."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        """The one that takes the steps."""
        self._lengths: deque[float] = deque(maxlen=9)
        self._began = self._stirred = time.monotonic()

    def stir(self) -> None:
        """A sign of life."""
        self.thread, self._stirred = threading.get_ident(), time.monotonic()

    def tick(self) -> None:
        """A step has ended."""
        self.stir()
        self._lengths.append(self._stirred - self._began)
        self._began = self._stirred

    def excuse(self, seconds: float) -> None:
        """The time for which it was made to wait is no part of a step."""
        self._began += seconds
        self._stirred += seconds

    @property
    def seconds(self) -> float:
        """Of a usual step. It is 0 until one has ended."""
        return statistics.median(self._lengths.copy() or [0.0])

    @property
    def is_late(self) -> bool:
        """Whether another step would have come by now, in the usual course."""
        return time.monotonic() - self._stirred > max(_LATE_SECONDS, _LATE_STEPS * self.seconds)

    @property
    def is_idle(self) -> bool:
        return time.monotonic() - self._stirred > max(IDLE_SECONDS, _IDLE_STEPS * self.seconds)
