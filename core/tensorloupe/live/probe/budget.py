"""Choosing the steps to measure, so that measuring takes a set share of the time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_SAVED = 10.0
"""For how many seconds credit piles up. A run starts with that much, so its curves start soon."""


class Budget:
    """Time that passes earns credit, twice as much while a viewer follows. Measuring spends it."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._credit = share * _SAVED
        self._since = time.perf_counter()
        self._is_warm = False

    def end_warm_up(self) -> None:
        """The first measurement loads kernels and pages. Its debt would stop curves for minutes."""
        if self._share and not self._is_warm:
            self._is_warm, self._credit = True, max(self._credit, 0.0)

    def allows(self, is_followed: bool) -> bool:
        now, share = time.perf_counter(), self._share * (2 if is_followed else 1)
        self._credit = min(self._credit + share * (now - self._since), share * _SAVED)
        self._since = now
        return self._credit >= 0

    @contextmanager
    def spending(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._credit -= time.perf_counter() - start
