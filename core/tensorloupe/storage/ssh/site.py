"""A host's folders and files, for the readers of formats, which run on this side."""

from concurrent.futures import Future
from functools import lru_cache
from pathlib import Path
from typing import Any

from tensorloupe.storage.base import SourceFile
from tensorloupe.storage.files import FileStorage
from tensorloupe.storage.remote.files import Opener, RemoteFile
from tensorloupe.storage.remote.links import HEAD_BYTES, Link, Listing, Reply, Site, Version
from tensorloupe.storage.remote.pieces import Data
from tensorloupe.storage.ssh.address import Host, parsed
from tensorloupe.storage.ssh.connection import connection_to
from tensorloupe.system.errors import Error, SourceChanged

_HEAD_BYTES = 128 * 1024
"""Headers are text, which travels small, and each further request costs a round trip."""


class FarSite(Site, Opener):
    is_listed = True

    def __init__(self, url: str) -> None:
        self.host, self.path = parsed(url)
        self._listings: dict[str, Listing] = {}

    def name(self, path: str) -> str:
        return f"ssh://{self.host}/{path}"

    def link(self, path: str) -> "FarLink":
        return FarLink(self, path)

    def listing(self, path: str) -> Listing:
        if path not in self._listings:
            asked = connection_to(self.host).ask("list", path, self.name(path), check=_listing)
            self._listings[path] = asked.result()
        return self._listings[path]

    def opened(self, path: str) -> "FarFile":
        link = self.link(path)
        return FarFile(link, *link.probe(HEAD_BYTES))

    def stamp(self, path: str) -> str:
        return connection_to(self.host).ask("stamp", path, check=lambda it: str(it)[:64]).result()


def _listing(answer: Any) -> Listing:
    files, folders = answer
    if any(name in ("", ".", "..") or "/" in name for name in (*files, *folders)):
        raise ValueError
    return Listing(frozenset(map(str, files)), frozenset(map(str, folders)))


class FarLink(Link):
    def __init__(self, site: FarSite, path: str) -> None:
        self.name = self.address = site.name(path)
        self.host, self.path, self._chosen = site.host, path, site.path

    def get(self, start: int, stop: int) -> Reply:
        def reply(answer: Any) -> Reply:
            match answer:
                case int(size), str(tag), bool(is_sure), bytes(data) if 0 <= size < 2**63:
                    if len(data) <= min(stop - start, size):
                        return Reply(Version(size, tag[:200], is_sure), data)
            raise ValueError

        asked = "probe", self.path, self.name, self._chosen, start, stop
        return connection_to(self.host).ask(*asked, check=reply).result()

    def probe(self, length: int) -> Reply:
        is_header = length > 1 and self.path.endswith((".safetensors", ".json", ".gguf"))
        return self.get(0, _HEAD_BYTES if is_header else length)


class FarFile(RemoteFile):
    """Sent to its own host with a fold, it is the local file there."""

    host: Host

    def __init__(self, link: FarLink, version: Version, head: Data = b"") -> None:
        super().__init__(link, version, head)
        SourceFile.any_far = True
        self.host, self._there = link.host, (link.path, link.name, version.tag)

    def __reduce__(self) -> tuple[Any, ...]:
        return file_there, self._there

    def _fetch(self, start: int, stop: int) -> Future[Data]:
        def data(answer: Any) -> Data:
            if not isinstance(answer, bytes) or len(answer) != stop - start:
                raise ValueError
            return answer

        return connection_to(self.host).ask("read", *self._there, start, stop, check=data)


def path_there(path: str) -> Path:
    return Path.home() / path[2:] if path.partition("/")[0] == "~" else Path("/", path)


@lru_cache(maxsize=4096)
def file_there(path: str, name: str, tag: str) -> FileStorage:
    """On the far side: the version that was opened, under the name that the user knows."""
    try:
        file = FileStorage(path_there(path))
    except Error:
        raise SourceChanged(f"{name} was deleted or moved after it was opened.") from None
    if tag_of(file) != tag:
        raise SourceChanged(f"{name} has changed since it was opened.")
    file.name = name
    return file


def tag_of(file: FileStorage) -> str:
    return file.identity or f"{file.size}:{file.changed_ns}"
