"""What the worker can be asked to do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from tensorloupe.engine.job import Job


class Request(ABC):
    activity: ClassVar[str] = ""
    """What the status bar calls it. A request with no name is never shown or cancelled there."""
    background: ClassVar[bool] = False
    """Whether it gives way to what the user is looking at."""
    waits_for_host: ClassVar[bool] = True
    """Whether it runs again once a lost connection is back, and does not fail."""

    @abstractmethod
    def run(self, job: Job) -> Iterator[object]:
        """Its answers, as they come. Called on a worker thread, so it touches no Qt object."""


class Stage(NamedTuple):
    """An answer for the status bar alone: the request has gone on to work of unknown length."""

    activity: str
