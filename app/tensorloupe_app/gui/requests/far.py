"""Requests about a machine that ssh reaches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorloupe.engine.job import Job
from tensorloupe.formats.remote import folder_at, stamp_at
from tensorloupe.storage.source import Source
from tensorloupe.storage.ssh.address import Host, parsed
from tensorloupe.storage.ssh.connection import reach
from tensorloupe.system.errors import Error
from tensorloupe.tensor.names import natural_key
from tensorloupe_app.gui.requests.base import Request


def is_far(source: Source) -> bool:
    return source.is_url and source.address.lower().startswith("ssh://")


def reach_all(sources: Sequence[Source]) -> None:
    """Searches for steps pass over what they cannot list, so a host's trouble is raised first."""
    for host in dict.fromkeys(parsed(each.address)[0] for each in sources if is_far(each)):
        reach(host)


@dataclass(frozen=True, eq=False)
class Reach(Request):
    waits_for_host = False
    host: Host

    def run(self, job: Job) -> Iterator[Host]:
        reach(self.host)
        yield self.host


class Listed(NamedTuple):
    url: str
    folders: list[str]
    files: list[str]


@dataclass(frozen=True, eq=False)
class ListFolder(Request):
    """Answers with what is `Listed` in a far folder; for a file, in the folder around it."""

    waits_for_host = False
    url: str

    def run(self, job: Job) -> Iterator[Listed]:
        host, path = parsed(self.url)
        url = f"ssh://{host}/{path}"
        if (folder := folder_at(url)) is None:
            above, _, name = path.rpartition("/")
            around = folder_at(url_above := f"ssh://{host}/{above}")
            if around and name in around.files():
                folder, url = around, url_above
            elif not stamp_at(url):
                raise Error(f"{url} does not exist.")
        names = (folder.folders(), folder.files()) if folder else ([], [])
        yield Listed(url, *(sorted(each, key=_hidden_last) for each in names))


def _hidden_last(name: str) -> tuple[bool, Any]:
    return name.startswith("."), natural_key(name)
