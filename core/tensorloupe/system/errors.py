"""What is raised about input."""

from collections.abc import Sequence


class Error(Exception):
    """Something is wrong with the input. The message is a sentence that names it and the cause."""


class Ambiguous(Error):
    """A folder holds several things to open."""

    def __init__(self, message: str, choices: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.choices = choices
        """Their paths from that folder."""


class SourceChanged(Error):
    """A file was rewritten, replaced or deleted after it was opened."""


class ClusterFailed(Error):
    """A cluster cannot do the work, through no fault of the source."""


class Unavailable(SourceChanged):
    """A remote file cannot be had just now. Like a change, it stops all work on its source."""


class Disconnected(Unavailable):
    """The same request will work once the connection is back, so nothing does without it."""


class BadIndex(Error, IndexError):
    """An index or an axis does not fit the tensor."""


class UnknownName(Error, KeyError):
    """A snapshot has no tensor of that name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the sentence in quotes.


def cause_of(error: OSError) -> str:
    """The operating system's words, to end a sentence."""
    return (error.strerror or str(error)).lower()
