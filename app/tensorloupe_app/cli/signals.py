"""Holding back Ctrl-C and its like at moments when they would leave a mess. Main thread only."""

import os
import signal
import threading
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from tensorloupe_app.cli import status

_ENDINGS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_RETRY_SECONDS = 0.02


def spare_imports() -> None:
    """Ctrl-C waits for the end of an import, where a library would report it as its own failure."""

    def interrupt(_number: int, frame: FrameType | None) -> None:
        while frame is not None:
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                threading.Timer(_RETRY_SECONDS, interrupt_main).start()
                return
            frame = frame.f_back
        raise KeyboardInterrupt

    if _is_heard(signal.SIGINT):
        signal.signal(signal.SIGINT, interrupt)


def stop_at_once() -> None:
    """For when nothing is left to tidy."""
    if _is_heard(signal.SIGINT):
        signal.signal(signal.SIGINT, lambda *_: os._exit(status.INTERRUPTED))


@contextmanager
def held_back() -> Iterator[list[int]]:
    """Gives the growing list of signals to end. The first takes its course after the block."""
    heard: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: heard.append(number))
        for number in filter(_is_heard, _ENDINGS)
    }
    try:
        yield heard
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if heard:
            signal.raise_signal(heard[0])


def _is_heard(number: int) -> bool:
    """Not so under `nohup`, or in a script's background job."""
    return signal.getsignal(number) != signal.SIG_IGN
