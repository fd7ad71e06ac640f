"""Holding back Ctrl-C and its like at moments when they would leave a mess. Main thread only."""

import os
import signal
import threading
from _thread import interrupt_main
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from tensorloupe_app.cli import status

_ENDINGS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_RETRY_SECONDS = 0.02


@contextmanager
def outside_imports(*, tidy: bool = False) -> Iterator[None]:
    """Ctrl-C is not raised in an import, where a library would report it as its own failure.

    There it ends the process at once or, if something is left to `tidy`, waits for the import.
    """

    def interrupt(_number: int, frame: FrameType | None) -> None:
        while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        if frame is None:
            raise KeyboardInterrupt
        if not tidy:
            os._exit(status.INTERRUPTED)
        threading.Timer(_RETRY_SECONDS, interrupt_main).start()

    with _handled([signal.SIGINT], interrupt):
        yield


@contextmanager
def held_back() -> Iterator[list[int]]:
    """Gives the growing list of signals to end. The first takes its course after the block."""
    heard: list[int] = []
    try:
        with _handled(_ENDINGS, lambda number, _: heard.append(number)):
            yield heard
    finally:
        if heard:
            signal.raise_signal(heard[0])


@contextmanager
def _handled(
    numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    """But for those that are ignored, as under `nohup` or in a script's background job."""
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
