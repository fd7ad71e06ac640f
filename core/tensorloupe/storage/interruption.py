"""Letting the calling thread's wait for the network be cancelled."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_local = threading.local()


@contextmanager
def interruptible(check: Callable[[], None]) -> Iterator[None]:
    """Meanwhile, a wait for the network calls `check` now and then, which may raise."""
    checks = vars(_local).setdefault("checks", [])
    checks.append(check)
    try:
        yield
    finally:
        checks.remove(check)


def check_interruption() -> None:
    if checks := getattr(_local, "checks", None):
        checks[-1]()
