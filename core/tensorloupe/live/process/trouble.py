"""What goes wrong inside a watched process is told once, and never raised into it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

LOG = logging.getLogger("tensorloupe")
_MOST = 8


class Trouble:
    """One for each Inspector. Only its first report is logged; viewers are told of the others."""

    def __init__(self) -> None:
        self._told: dict[str, str] = {}
        self._lock = threading.RLock()

    def report(self, consequence: str, error: BaseException) -> None:
        """`consequence` is a sentence without its full stop, such as "The recording stopped"."""
        cause = str(error).rstrip(".") or type(error).__name__
        sentence = f"{consequence}: {cause}."
        with self._lock:
            if consequence in self._told or len(self._told) >= _MOST:
                return
            is_first, self._told = not self._told, self._told | {consequence: sentence}
        if is_first:
            LOG.warning("tensorloupe: %s The program goes on.", sentence)

    @contextmanager
    def guard(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.report(consequence, error)

    @property
    def sentences(self) -> tuple[str, ...]:
        return tuple(self._told.values())
