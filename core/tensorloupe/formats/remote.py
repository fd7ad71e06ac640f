"""From a URL to a snapshot. Only the libraries that its protocol needs are imported."""

import os
import posixpath
import re
from contextlib import suppress
from functools import partial
from urllib.parse import unquote

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.discovery.remote_folder import RemoteFolder, Visit
from tensorloupe.formats.local import read_chosen_file, read_chosen_folder, snapshot_from
from tensorloupe.storage.base import SourceFile
from tensorloupe.storage.remote.links import Missing, Refused, Site
from tensorloupe.storage.remote.requests import call
from tensorloupe.storage.urls import shown
from tensorloupe.system.errors import Error
from tensorloupe.system.extras import needs_extra
from tensorloupe.tensor.arrays.ahead import remote_ranges
from tensorloupe.tensor.regions import whole
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe.tensor.text import listed

_HUB_PAGE = (
    r"/(?P<id>(?:datasets/|spaces/|kernels/)?[^/?#]+/[^/?#]+)"
    r"(?:/(?:blob|resolve|raw|tree)/(?P<revision>refs/(?:pr|convert)/[^/?#]+|[^/?#]+)"
    r"(?P<path>/[^?#]*)?)?/?(?:[?#].*)?"
)


def open_url(url: str) -> Snapshot:
    """Open a file, an index, a folder or a repository, fetching headers only."""
    name, visit = shown(url), Visit(_site_of(url))
    site = visit.site
    try:
        is_folder = call(partial(site.is_folder, site.path))
        root = site.path if is_folder else posixpath.dirname(site.path)
        folder = RemoteFolder(visit, root, lists=is_folder or site.is_listed)
        contents, home = _read(folder, None if is_folder else site.path)
    except BaseException as error:
        visit.close()
        if isinstance(error, MemoryError):
            raise Error(f"{name} cannot be opened: there is not enough memory.") from None
        raise
    visit.close(but=visit.opened.values())
    _mark_ends(contents, visit)
    if unsure := [file.name for file in visit.opened.values() if not file.shows_replacement]:
        message = (
            f"The server gives neither an ETag nor a time stamp for {listed(unsure, 3)}, "
            "so it cannot be told whether all that is read comes from one version."
        )
        contents.inform("unversioned", message)
    return snapshot_from(
        contents,
        name,
        files=tuple(visit.opened.values()),
        alternatives=tuple(folder.below(other).name for other in contents.others),
        beside=partial(_companion, site, posixpath.join(root, home)),
    )


def folder_at(url: str) -> RemoteFolder | None:
    """None if the URL names a file."""
    site = _site_of(url)
    is_folder = call(partial(site.is_folder, site.path))
    return RemoteFolder(Visit(site), site.path) if is_folder else None


def stamp_at(url: str) -> str | None:
    if not url.lower().startswith("ssh://"):
        return None
    site = _site_of(url)
    return call(partial(site.stamp, site.path))


def _site_of(url: str) -> Site:
    if not url.isprintable():
        raise Error(f"{shown(url)!r} is not a valid URL.")
    protocol, _, rest = url.partition("://")
    url = _from_hub_page(f"{protocol.lower()}://{rest}")
    try:
        if url.startswith("hf://"):
            from tensorloupe.storage.remote.hub import HubSite

            return HubSite(shown(url))
        if url.startswith("ssh://"):
            from tensorloupe.storage.ssh.site import FarSite

            return FarSite(url)
        if url.startswith(("http://", "https://")):
            from tensorloupe.storage.remote.web import WebSite

            return WebSite(url)
        from tensorloupe.storage.remote.buckets import BucketSite

        return BucketSite(url)
    except ImportError:
        raise Error(f"{shown(url)} is a remote source, which {needs_extra('remote')}") from None


def _from_hub_page(url: str) -> str:
    """A link that was copied from the Hub gets the user's token, and one commit throughout."""
    hubs = [r"https?://(?:www\.)?(?:huggingface|hf)\.co"]
    if endpoint := os.environ.get("HF_ENDPOINT"):
        hubs.append(re.escape(endpoint.rstrip("/")) + r"(?=/.+/(?:blob|resolve|raw|tree)/)")
    bucket = r"/(buckets/[^/?#]+/[^/?#]+)(?:/(?:blob|resolve|tree)(/[^?#]*))?/?(?:[?#].*)?"
    if page := re.fullmatch(f"(?:{'|'.join(hubs)}){bucket}", url):
        return f"hf://{page[1]}{unquote(page[2] or '')}"
    if not (page := re.fullmatch(f"(?:{'|'.join(hubs)}){_HUB_PAGE}", url)):
        return url
    revision = f"@{page['revision']}" if page["revision"] else ""
    return f"hf://{page['id']}{revision}{unquote(page['path'] or '')}"


def _read(folder: RemoteFolder, file: str | None) -> tuple[Contents, str]:
    try:
        if file is None:
            found = read_chosen_folder(folder)
        else:
            found = read_chosen_file(folder.open_path(file), posixpath.basename(file), folder), ""
    except Error:
        folder.visit.raise_failure()
        raise
    folder.visit.raise_failure()
    return found


def _mark_ends(contents: Contents, visit: Visit) -> None:
    ends: dict[object, list[int]] = {file: [] for file in visit.opened.values()}
    for array in (entry.array for entry in contents.entries.values()):
        for file, _, stop in remote_ranges(array, whole(array.shape)):
            ends[file].append(stop)
    for file in visit.opened.values():
        file.mark_ends(ends[file])


def _companion(site: Site, folder: str, file: str) -> SourceFile | None:
    with suppress(Missing, Refused):  # A bucket may refuse what is not there.
        return RemoteFolder(Visit(site), folder.rstrip("/")).open(file)
    return None
