"""URLs: where a login and a query lie in one, and text without them."""

import re
from typing import TypeGuard
from urllib.parse import unquote

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+://"
# A password may hold a slash or a question mark that its owner did not escape.
_USER_AND_PASSWORD = r"[^/?#\[:]*:(?!:|[0-9]*(?:[/?#]|$))[^@]*(?:@[^/?#@]*)*"
_LOGIN = re.compile(rf"({_SCHEME})({_USER_AND_PASSWORD}|[^/?#]*)@")
# Without the punctuation of the sentence around it.
_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*(?<![).,])")
_SHORTEST_SECRET = 6


def is_url(source: object) -> TypeGuard[str]:
    """Of something remote."""
    return isinstance(source, str) and re.match(f"(?!file:){_SCHEME}", source) is not None


def split_url(source: str) -> tuple[str, str]:
    """The URL, and the prefix after its `::`."""
    login = _login(source)
    start = login.end() if login else source.index("://") + 3
    if source.startswith("[", start):  # An IPv6 address.
        start = max(source.find("]", start), start)
    rest, _, prefix = source[start:].partition("::")
    return source[:start] + rest, prefix


def shown(url: str) -> str:
    """Without the login or the query that it may have."""
    # A bucket's key may hold either sign.
    query = "[?#]" if url.lower().startswith(("http:", "https:")) else r"\?.*="
    return re.split(query, without_login(url))[0]


def without_login(url: str) -> str:
    login = _login(url)
    return login[1] + url[login.end() :] if login else url


def scrubbed(text: str, url: str = "") -> str:
    """A library's text without any URL's login or query, or the secrets of `url` by themselves."""
    text = _QUERY.sub("", re.sub(rf"({_SCHEME})[^/\s]*@", r"\1", text))
    login = _login(url)
    secrets = [*(login[2].split(":") if login else ()), *re.findall("=([^&]+)", url)]
    for secret in (*secrets, *map(unquote, secrets)):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "…")
    return text


def _login(url: str) -> re.Match[str] | None:
    login = _LOGIN.match(url)
    # These put something else before an @: a model before its revision, and Azure a container.
    # And ssh's user is no secret, but part of the address.
    if login and login[1] in ("hf://", "ssh://", "abfs://", "abfss://", "az://"):
        return login if re.match("[^:]*:[^:]", login[2]) else None
    return login
