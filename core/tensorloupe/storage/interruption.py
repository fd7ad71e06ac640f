"""Letting the calling thread be cancelled where it has no job at hand."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_local = threading.local()


@contextmanager
def interruptible(check: Callable[[], None]) -> Iterator[None]:
    """Meanwhile, a long loop or a wait for the network calls `check`, which may raise."""
    checks = vars(_local).setdefault("checks", [])
    checks.append(check)
    try:
        yield
    finally:
        checks.remove(check)


def check_interruption() -> None:
    if checks := getattr(_local, "checks", None):
        checks[-1]()
