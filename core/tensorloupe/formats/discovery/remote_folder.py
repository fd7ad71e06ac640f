"""A folder on a site, which asks for each listing and each file's first bytes once."""

import posixpath
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from tensorloupe.formats.common.folder import Folder
from tensorloupe.storage.base import Storage
from tensorloupe.storage.remote.files import Opener, RemoteFile
from tensorloupe.storage.remote.links import HEAD_BYTES, Listing, Missing, Refused, Site
from tensorloupe.storage.remote.requests import result, submit
from tensorloupe.system.errors import Error, Unavailable

T = TypeVar("T")


@dataclass(slots=True)
class Visit:
    """What the folders of one opening share."""

    site: Site
    listings: dict[str, Listing | None] = field(default_factory=dict)
    seen: dict[str, Future[RemoteFile]] = field(default_factory=dict)
    opened: dict[str, RemoteFile] = field(default_factory=dict)
    failure: Error | None = None
    """Trouble with the network. The readers would take it for damage, or pass the file over."""

    def wait_for(self, future: Future[T]) -> T:
        if self.failure:
            raise self.failure
        try:
            return result(future)
        except Unavailable as error:
            self.failure = error
            raise

    def ask_for(self, path: str) -> Future[RemoteFile]:
        if path not in self.seen:
            self.seen[path] = submit(partial(self._probe, path))
        return self.seen[path]

    def _probe(self, path: str) -> RemoteFile:
        if isinstance(self.site, Opener):
            return self.site.opened(path)
        link = self.site.link(path)
        return RemoteFile(link, *link.probe(HEAD_BYTES))

    def raise_failure(self) -> None:
        failures = [self.failure, *(file.failure for file in self._files())]
        if failure := next(filter(None, failures), None):
            raise failure from None

    def close(self, but: Iterable[RemoteFile] = ()) -> None:
        for file in set(self._files()) - set(but):
            file.close()
        for path in self.seen.keys() - self.opened.keys():
            self.seen.pop(path).cancel()

    def _files(self) -> list[RemoteFile]:
        ended = (f for f in self.seen.values() if f.done() and not f.cancelled())
        return [future.result() for future in ended if not future.exception()]


class RemoteFolder(Folder):
    is_remote = True

    def __init__(self, visit: Visit, path: str, *, lists: bool = True) -> None:
        self.visit, self.path = visit, path
        self.name = visit.site.name(path)
        self.lists = lists

    def files(self) -> list[str]:
        return sorted((self._listing(self.path) or Listing()).files)

    def folders(self) -> list[str]:
        return sorted((self._listing(self.path) or Listing()).folders)

    def below(self, relative: str) -> "RemoteFolder":
        return RemoteFolder(self.visit, self._inside(relative), lists=self.lists)

    def has(self, relative: str) -> bool:
        path = self._inside(relative)
        parent, name = posixpath.split(path)
        top, slash, _ = relative.partition("/")
        if slash and top not in ("", ".") and self.lists and not self.has(top):
            return False
        if self.lists and (listing := self._listing(parent)) is not None:
            return name in listing.files or name in listing.folders
        try:
            result(self.visit.ask_for(path))
        except Unavailable as error:
            # A bucket refuses what is not there, unless one may list it.
            if not isinstance(error, Refused):
                self.visit.failure = error
            return False
        except Error:
            return False
        return True

    def expect(self, relatives: Iterable[str]) -> None:
        for relative in relatives:
            with suppress(Error):
                self.visit.ask_for(self._inside(relative))

    def open(self, relative: str) -> RemoteFile:
        return self.open_path(self._inside(relative))

    def open_path(self, path: str) -> RemoteFile:
        self.visit.opened[path] = self._file(path)
        return self.visit.opened[path]

    @contextmanager
    def peek(self, relative: str) -> Iterator[Storage]:
        yield self._file(self._inside(relative))

    def name_of(self, storage: Storage) -> str:
        """A URL may have it escaped."""
        paths = (path for path, file in self.visit.opened.items() if file.name == storage.name)
        return posixpath.basename(next(paths, storage.name))

    def _file(self, path: str) -> RemoteFile:
        parent, name = posixpath.split(path)
        listing = self.visit.listings.get(parent)
        if listing is not None and name not in listing.files:
            raise Missing(f"{self.visit.site.name(path)} does not exist.")
        return self.visit.wait_for(self.visit.ask_for(path))

    def _listing(self, path: str) -> Listing | None:
        listings = self.visit.listings
        if path not in listings:
            listings[path] = self.visit.wait_for(submit(partial(self.visit.site.listing, path)))
        return listings[path]

    def _inside(self, relative: str) -> str:
        return posixpath.join(self.path, *self._parts(relative))
