"""What each kind of remote place offers: a `Site` of files, and a `Link` to each of them."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from tensorloupe.system.errors import Error, Unavailable

HEAD_BYTES = 16 * 1024
"""What is fetched to tell a file's format. It holds all of many a header."""


class Missing(Error):
    """There is no such file."""


class Refused(Unavailable):
    """The credentials do not allow it, or there are none."""


class Transient(Unavailable):
    """Another try may succeed."""

    def __init__(self, message: str, wait: float = 0.0) -> None:
        super().__init__(message)
        self.wait = wait
        """The seconds that the server asked for."""


class Version(NamedTuple):
    size: int
    tag: str
    """Differs for another version, as far as the server tells."""
    is_sure: bool
    """Whether equal tags mean equal bytes, which a time stamp in whole seconds does not."""


class Reply(NamedTuple):
    version: Version
    data: bytes | bytearray


class Link(ABC):
    """Each call is one try and waits for the network. It pickles without the user's credentials."""

    name: str
    """For messages."""
    address: str
    """Tells the file from every other. It may hold a secret."""
    is_pinned = False
    """Whether the address can never lead to other bytes."""

    @abstractmethod
    def get(self, start: int, stop: int) -> Reply:
        """The bytes of a range, or as many as the file now has there."""

    def probe(self, length: int) -> Reply:
        """The version, with the first bytes if they come at no further request."""
        return self.get(0, length)


class Listing(NamedTuple):
    files: frozenset[str] = frozenset()
    folders: frozenset[str] = frozenset()


class Site(ABC):
    """Files by their paths, with "" for the root."""

    path: str
    """What the user's URL names."""
    is_listed = False
    """Whether listings take no request."""

    @abstractmethod
    def name(self, path: str) -> str:
        """A source that opens the path, without secrets."""

    @abstractmethod
    def link(self, path: str) -> Link: ...

    @abstractmethod
    def listing(self, path: str) -> Listing | None:
        """What is directly in a folder, or None if the site does not tell. One try."""

    def stamp(self, path: str) -> str | None:
        """Where files can be written in place: what differs once any at or under a path has."""
        return None

    def is_folder(self, path: str) -> bool:
        """One try."""
        listing = self.listing(path)
        return listing is not None and any(listing)
