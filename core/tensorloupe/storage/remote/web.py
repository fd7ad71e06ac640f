"""Files on a web server, read by range requests."""

import os
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from netrc import NetrcParseError
from urllib.parse import quote, unquote, urlsplit

import httpx2

from tensorloupe import __version__
from tensorloupe.storage.remote import requests
from tensorloupe.storage.remote.links import (
    HEAD_BYTES,
    Link,
    Missing,
    Refused,
    Reply,
    Site,
    Transient,
    Version,
)
from tensorloupe.storage.urls import scrubbed, shown, without_login
from tensorloupe.system.errors import Error, Unavailable

_PASSING_TROUBLE = (408, 425, 429, 500, 502, 503, 504)
_QUOTA = re.compile(r";\s*([rt])=([0-9]{1,9})")
_RANGE = re.compile(r"bytes ([0-9]{1,19})-([0-9]{1,19})/([0-9]{1,19})")


@cache
def _client() -> httpx2.Client:
    """It drops the Authorization header at a redirect to another host."""
    limits = httpx2.Limits(max_keepalive_connections=2 * requests.CONNECTIONS)
    return httpx2.Client(headers={"User-Agent": f"tensorloupe/{__version__}"}, limits=limits)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_client.cache_clear)


@contextmanager
def reaching(name: str, url: str = "") -> Iterator[None]:
    """Turns the client's errors into sentences."""
    try:
        yield
    except httpx2.TooManyRedirects:
        raise Unavailable(f"{name} cannot be read: its server redirects in a circle.") from None
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError, UnicodeError):
        raise Error(f"{name} cannot be asked for: its URL or credentials are malformed.") from None
    except httpx2.ReadTimeout:
        raise Transient(f"{name} cannot be read: its server has stopped answering.") from None
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        cause = re.sub(r"\[.*?\] | \(_ssl.*", "", scrubbed(str(error), url)) or "timed out"
        if _is_about_certificate(error):
            raise Unavailable(f"{name} is on a server that cannot be trusted: {cause}.") from None
        raise Transient(f"{name} cannot be reached ({cause.lower()}). Check the network.") from None
    except httpx2.RequestError:
        raise Transient(f"{name} cannot be read: the connection keeps breaking.") from None


def _is_about_certificate(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def refusal(name: str, response: httpx2.Response) -> Error:
    """For an answer that is not a success. Nothing that the server wrote is repeated."""
    code = response.status_code
    status = f"{code} {httpx2.codes.get_reason_phrase(code)}".strip()
    if code in (404, 410):
        return Missing(f"{name} does not exist.")
    if code in (401, 403):
        return Refused(
            f"{name} is refused by its server ({status}): "
            "credentials are missing or wrong, or a signed link has expired."
        )
    message = f"{name} cannot be read: its server answers {status}."
    if code in _PASSING_TROUBLE:
        wait = _wait(response.headers)
        return Transient(f"{message} Try again in {wait:,.0f} s." if wait else message, wait)
    return Unavailable(message)


def _wait(headers: httpx2.Headers) -> float:
    """RateLimit has, for each quota, the requests that remain and the seconds until it is reset."""
    quotas = (dict(_QUOTA.findall(each)) for each in headers.get("RateLimit", "").split(","))
    # The seconds are rounded down.
    if resets := [int(each["t"]) + 1 for each in quotas if each.get("r") == "0" and "t" in each]:
        return max(resets)
    wait = headers.get("Retry-After", "")
    return float(wait) if wait.isdecimal() else 0.0


class WebLink(Link):
    def __init__(self, name: str, url: str) -> None:
        self.name, self._url = name, url
        self.address = without_login(url)
        self._shortcut: httpx2.URL | None = None
        """Where the last redirect led, if that took no credentials of ours."""
        self._shortcuts_work: bool | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_shortcut": None}

    def client(self) -> httpx2.Client:
        return _client()

    def headers(self) -> Mapping[str, str]:
        return {}

    def auth(self) -> httpx2.Auth | None:
        """The login in `~/.netrc`, unless the URL has one."""
        with suppress(OSError, NetrcParseError):
            if self.address == self._url:
                return httpx2.NetRCAuth(os.environ.get("NETRC"))
        return None

    def refusal(self, response: httpx2.Response) -> Error:
        return refusal(self.name, response)

    def version(self, size: int, headers: httpx2.Headers) -> Version:
        tag = headers.get("ETag", "")
        # nginx and Apache make theirs of the size and the time stamp, which `cp -p` keeps.
        is_stamp = f"{size:x}" in tag.strip('"').split("-")
        is_sure = bool(tag) and not tag.startswith("W/") and not is_stamp
        return Version(size, tag or headers.get("Last-Modified", ""), is_sure)

    def get(self, start: int, stop: int) -> Reply:
        if shortcut := self._shortcut:
            try:
                reply = self._ask(shortcut, start, stop, {}, None)
            except Error as error:  # It may have expired, or be signed for one range only.
                self._shortcut, self._shortcuts_work = None, bool(self._shortcuts_work)
                if isinstance(error, Transient):
                    self._shortcuts_work = True
                    raise
            else:
                self._shortcuts_work = True
                return reply
        return self._ask(self._url, start, stop, self.headers(), self.auth())

    def _ask(
        self,
        url: httpx2.URL | str,
        start: int,
        stop: int,
        headers: Mapping[str, str],
        auth: httpx2.Auth | None,
    ) -> Reply:
        headers = {**headers, "Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        timeout = httpx2.Timeout(requests.SILENCE_SECONDS, connect=requests.CONNECT_SECONDS)
        with (
            reaching(self.name, self._url),
            self.client().stream(
                "GET", url, headers=headers, auth=auth, timeout=timeout, follow_redirects=True
            ) as response,
        ):
            reply = self._reply(response, start, stop)
        is_open = "Authorization" not in response.request.headers
        if response.history and is_open and self._shortcuts_work is not False:
            self._shortcut = response.url
        return reply

    def _reply(self, response: httpx2.Response, start: int, stop: int) -> Reply:
        headers = response.headers
        if response.status_code == 416:  # The file is empty, or has shrunk.
            size = headers.get("Content-Range", "").rpartition("/")[2]
            return Reply(self.version(int(size) if size.isdecimal() else 0, headers), b"")
        if response.status_code not in (200, 206):
            _body(response, 64 * 1024)  # The connection then serves again.
            raise self.refusal(response)
        if response.status_code == 200:
            return self._whole(response, start, stop)
        told = _RANGE.fullmatch(headers.get("Content-Range", ""))
        data = _body(response, stop - start) if told and int(told[1]) == start else None
        if told is None or data is None:
            raise Unavailable(f"{self.name} is on a server that answers with the wrong range.")
        return Reply(self.version(int(told[3]), headers), data)

    def _whole(self, response: httpx2.Response, start: int, stop: int) -> Reply:
        """A server may send all of a file that is no larger than the range."""
        if start == 0 and (data := _body(response, max(stop, HEAD_BYTES))) is not None:
            return Reply(self.version(len(data), response.headers), data[:stop])
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise Error(f"{self.name} is a web page, not a checkpoint; use the link to the file.")
        raise Unavailable(
            f"{self.name} is on a server that ignores range requests, so a part of it cannot be "
            "read. Download it, and open the copy."
        )


def _body(response: httpx2.Response, most: int) -> bytearray | None:
    """None if there is more than `most`, which is then not fetched."""
    data = bytearray()
    for part in response.iter_bytes():
        data += part
        if len(data) > most:
            return None
    return data


class WebSite(Site):
    """The folder of a URL. The files beside it are asked for with the same login and query."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            _ = parts.port
        except ValueError:
            parts = None
        if parts is None or not parts.hostname:
            raise Error(f"{shown(url)} is not a valid URL.")
        folder, _slash, file = parts.path.rpartition("/")
        self._url, self._query = url, f"?{parts.query}" if parts.query else ""
        self._root = f"{parts.scheme}://{parts.netloc}{folder}/"
        self.path = unquote(file)
        if not file:
            raise Error(
                f"{shown(url)} names no file, and a web server lists none; "
                "give the URL of a checkpoint or of a shard index."
            )

    def name(self, path: str) -> str:
        return shown(self._url_of(path))

    def link(self, path: str) -> Link:
        return WebLink(self.name(path), self._url_of(path))

    def listing(self, path: str) -> None:
        return None

    def _url_of(self, path: str) -> str:
        return self._url if path == self.path else self._root + quote(path) + self._query
