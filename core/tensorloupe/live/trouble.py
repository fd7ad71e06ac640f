"""What goes wrong inside a watched process is told once, and never raised into it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

_LOG = logging.getLogger("tensorloupe")
_MOST = 8


class Trouble:
    """One for each Inspector. Only its first report is logged; viewers are told of the others."""

    def __init__(self) -> None:
        self._told: dict[str, str] = {}

    def report(self, consequence: str, error: BaseException) -> None:
        """`consequence` is a sentence without its full stop, such as "The recording stopped"."""
        if consequence not in self._told and len(self._told) < _MOST:
            cause = str(error).rstrip(".") or type(error).__name__
            self._told[consequence] = sentence = f"{consequence}: {cause}."
            if next(iter(self._told)) == consequence:
                _LOG.warning("tensorloupe: %s The program goes on.", sentence)

    @contextmanager
    def guard(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.report(consequence, error)

    @property
    def sentences(self) -> tuple[str, ...]:
        return tuple(self._told.values())
