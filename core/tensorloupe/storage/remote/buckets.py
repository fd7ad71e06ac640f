"""Files in S3, and wherever else fsspec reaches."""

import posixpath
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import fsspec

from tensorloupe.storage.remote import requests
from tensorloupe.storage.remote.failures import NoCredentials, failure
from tensorloupe.storage.remote.links import (
    Link,
    Listing,
    Missing,
    Refused,
    Reply,
    Site,
    Transient,
    Version,
)
from tensorloupe.storage.urls import shown, without_login
from tensorloupe.system.errors import Error, Unavailable

_S3 = ("s3", "s3a")
_SURE_TAGS = ("ETag", "etag", "generation", "md5Hash")
_TIME_STAMPS = ("LastModified", "last_modified", "mtime", "modify", "created")


@dataclass(frozen=True, slots=True, repr=False)
class _Access:
    """What another process needs to make the same file system, with its own credentials."""

    url: str
    opening: str
    """Each opening looks for credentials anew."""
    anonymous: bool = False


@lru_cache(16)
def _filesystem(access: _Access) -> tuple[Any, str]:
    """With the path of the URL in it."""
    options: dict[str, object] = {"skip_instance_cache": True, "use_listings_cache": False}
    is_s3 = access.url.partition("://")[0] in _S3
    if is_s3:
        options["config_kwargs"] = {
            "max_pool_connections": requests.CONNECTIONS,
            "connect_timeout": requests.CONNECT_SECONDS,
            "read_timeout": requests.SILENCE_SECONDS,
            "retries": {"total_max_attempts": 1},
        } | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options |= {"anon": True} if access.anonymous else {}
    filesystem, path = fsspec.core.url_to_fs(access.url, **options)
    if is_s3:
        filesystem.retries = 1  # Its tries would multiply with ours.
    return filesystem, path.rstrip("/")


@contextmanager
def _reaching(name: str, access: _Access) -> Iterator[Any]:
    """The file system. Each raises errors of its own kinds, which become sentences."""
    try:
        yield _filesystem(access)[0]
    except (Error, MemoryError):
        raise
    except FileNotFoundError:
        raise Missing(f"{name} does not exist.") from None
    except PermissionError:  # Its text can hold the key's name, and all that was signed.
        why = "no credentials were found" if access.anonymous else "the credentials do not allow it"
        raise Refused(f"{name} is refused: {why}.") from None
    except Exception as error:
        raise failure(name, access.url, error) from None


class BucketLink(Link):
    def __init__(self, name: str, access: _Access, path: str) -> None:
        self.name, self._access, self._path = name, access, path
        self.address = f"{without_login(access.url).split('/')[:3]}{path}"

    def probe(self, length: int) -> Reply:
        with _reaching(self.name, self._access) as filesystem:
            info = filesystem.info(self._path)
        if info.get("type") == "directory" or info.get("size") is None:
            raise Missing(f"{self.name} is not a file.")
        sure = [str(info[key]) for key in _SURE_TAGS if info.get(key)]
        stamps = [str(info[key]) for key in _TIME_STAMPS if info.get(key)]
        return Reply(Version(int(info["size"]), " ".join(sure or stamps), bool(sure)), b"")

    def get(self, start: int, stop: int) -> Reply:
        """fsspec does not tell which version it read, so that is asked afterwards."""
        try:
            with _reaching(self.name, self._access) as filesystem:
                data = filesystem.cat_file(self._path, start=start, end=stop)
        except Transient:
            raise
        except Unavailable:
            if (now := self.probe(0)).version.size < stop:
                return now
            raise
        return Reply(self.probe(0).version, data)


class BucketSite(Site):
    """Its paths are the file system's own."""

    def __init__(self, url: str) -> None:
        self._name = shown(url).rstrip("/")
        protocol, _, rest = url.partition("://")
        try:
            fsspec.get_filesystem_class(protocol.lower())
        except ValueError:
            raise Error(f"{self._name} has a protocol that is not known: {protocol}.") from None
        except ImportError as error:
            if protocol in _S3:
                raise
            if getattr(sys, "frozen", False):
                raise Error(
                    f"{self._name} has a protocol that this bundle does not hold: {protocol}. "
                    "Download the file, or use an https:// link to it."
                ) from None
            raise Error(f"{self._name} needs another package. {error}") from None
        if not rest.strip("/"):
            raise Error(f"{url} names no bucket or file.")
        self._access = _Access(f"{protocol.lower()}://{rest}", uuid.uuid4().hex)
        self.path = requests.call(self._own_path)

    def _own_path(self) -> str:
        with _reaching(self._name, self._access):
            return _filesystem(self._access)[1]

    def name(self, path: str) -> str:
        relative = posixpath.relpath(f"/{path}", f"/{self.path}")
        protocol, _, own = self._name.partition("://")
        return f"{protocol}://{posixpath.normpath(posixpath.join(own, relative))}"

    def link(self, path: str) -> Link:
        return BucketLink(self.name(path), self._access, path)

    def is_folder(self, path: str) -> bool:
        try:
            with _reaching(self.name(path), self._access) as filesystem:
                return bool(filesystem.info(path)["type"] == "directory")
        except NoCredentials:  # A public bucket needs none.
            if self._access.anonymous:
                raise
            self._access = replace(self._access, anonymous=True)
            return self.is_folder(path)

    def listing(self, path: str) -> Listing | None:
        try:
            with _reaching(self.name(path), self._access) as filesystem:
                items = filesystem.ls(path, detail=True)
        except Missing:
            return Listing()
        is_folder = {
            posixpath.basename(inner): item["type"] == "directory"
            for item in items
            if (inner := item["name"].rstrip("/")) != path
        }
        folders = frozenset(name for name in is_folder if is_folder[name])
        return Listing(frozenset(is_folder) - folders, folders)
