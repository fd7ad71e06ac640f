"""A repository on the Hugging Face Hub, at one commit, or a bucket there."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import quote, unquote

import httpx2
from huggingface_hub import HfApi, constants, get_session, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from tensorloupe.storage.remote import requests
from tensorloupe.storage.remote.links import Link, Listing, Refused, Reply, Site, Version
from tensorloupe.storage.remote.web import WebLink, reaching, refusal
from tensorloupe.system.errors import Error, Unavailable

_SOURCE = re.compile(
    r"hf://(?:(?P<kind>model|dataset|space|kernel|bucket)s/)?(?P<id>[^/@]+(?:/[^/@]+)?)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<path>.*))?",
    re.IGNORECASE,
)
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


class Repository(NamedTuple):
    kind: str
    id: str
    revision: str | None

    @property
    def name(self) -> str:
        return f"hf://{self.id}" if self.kind == "model" else f"hf://{self.kind}s/{self.id}"

    def refusal(self, name: str, response: httpx2.Response) -> Error:
        code = response.headers.get("X-Error-Code")
        if code == "GatedRepo":
            return Refused(
                f"{self.name} is gated. Ask for access on its page on the Hub, then {_LOG_IN}."
            )
        if code == "RevisionNotFound":
            return Error(f"{self.name} has no branch, tag or commit named {self.revision!r}.")
        if "Invalid credentials" in response.headers.get("X-Error-Message", ""):
            return Refused(f"The Hub does not accept your token for {self.name}; {_LOG_IN}.")
        if code == "RepoNotFound":
            return Refused(f"{self.name} is not on the Hub. If it is private, {_LOG_IN}.")
        # A mirror sends no code, so what is missing may be the revision.
        if "/api/" in response.url.path and response.status_code in (401, 404):
            return Refused(f"{name} is not on the Hub. If it is private, {_LOG_IN}.")
        if response.status_code == 403:
            return Refused(
                f"{name} is refused by the Hub (403 Forbidden). Check the name, and that your "
                "token or the mirror allows it."
            )
        return refusal(name, response)


@contextmanager
def _online(name: str) -> Iterator[None]:
    try:
        yield
    except OfflineModeIsEnabled:
        raise Unavailable(f"{name} is not fetched while HF_HUB_OFFLINE is set.") from None


class HubLink(WebLink):
    is_pinned = True

    def __init__(self, name: str, url: str, repository: Repository) -> None:
        super().__init__(name, url)
        self._repository = repository

    def client(self) -> httpx2.Client:
        return get_session()

    def headers(self) -> Mapping[str, str]:
        return build_hf_headers(library_name="tensorloupe")

    def auth(self) -> None:
        return None

    def refusal(self, response: httpx2.Response) -> Error:
        return self._repository.refusal(self.name, response)

    def version(self, size: int, headers: httpx2.Headers) -> Version:
        return Version(size, "", is_sure=True)  # The address holds the commit.

    def get(self, start: int, stop: int) -> Reply:
        with _online(self.name):
            return super().get(start, stop)


class BucketLink(HubLink):
    """A bucket has no commits, so its files can be replaced while they are read."""

    is_pinned = False

    def version(self, size: int, headers: httpx2.Headers) -> Version:
        return WebLink.version(self, size, headers)


class HubSite(Site):
    is_listed = True

    def __init__(self, url: str) -> None:
        if not (parts := _SOURCE.fullmatch(url)):
            raise Error(f"{url} names no model; write hf://owner/model[@revision][/file].")
        revision = parts["revision"]
        kind = (parts["kind"] or "model").lower()
        if revision and kind == "bucket":
            raise Error(f"{url} names a revision, but a bucket has none.")
        self._repository = Repository(kind, parts["id"], unquote(revision) if revision else None)
        self._root = self._repository.name + (f"@{revision}" if revision else "")
        self.path = (parts["path"] or "").strip("/")
        self._commit, self._paths = requests.call(self._ask)

    def _ask(self) -> tuple[str, list[str]]:
        try:
            with _online(self._root), reaching(self._root):
                return self._files(HfApi(library_name="tensorloupe"))
        except HFValidationError:
            raise Error(f"{self._root} is not a valid name of a model on the Hub.") from None
        except HfHubHTTPError as error:
            raise self._repository.refusal(self._root, error.response) from None
        except (ValueError, TypeError, KeyError):
            raise Unavailable(
                f"{self._root} cannot be listed: the answer is not the Hub's."
            ) from None

    def _files(self, api: HfApi) -> tuple[str, list[str]]:
        """The commit, and the paths in it."""
        kind, identifier, revision = self._repository
        if kind == "bucket":
            tree = api.list_bucket_tree(identifier, self.path.rpartition("/")[0], recursive=True)
            return "", [each.path for each in tree if each.type == "file"]
        info = api.repo_info(
            identifier, repo_type=kind, revision=revision, timeout=requests.SILENCE_SECONDS
        )
        if not info.sha:
            raise KeyError("sha")
        if kind == "kernel":
            return info.sha, api.list_repo_files(identifier, repo_type=kind, revision=info.sha)
        return info.sha, [sibling.rfilename for sibling in getattr(info, "siblings", None) or ()]

    def name(self, path: str) -> str:
        return f"{self._root}/{path}" if path else self._root

    def link(self, path: str) -> Link:
        kind, identifier, _ = self._repository
        if kind == "bucket":
            url = f"{constants.ENDPOINT}/buckets/{identifier}/resolve/{quote(path, safe='')}"
            return BucketLink(self.name(path), url, self._repository)
        url = hf_hub_url(identifier, path, repo_type=kind, revision=self._commit)
        return HubLink(self.name(path), url, self._repository)

    def listing(self, path: str) -> Listing:
        lead = f"{path}/" if path else ""
        inner = [p[len(lead) :].partition("/") for p in self._paths if p.startswith(lead)]
        files = frozenset(name for name, slash, _ in inner if not slash)
        return Listing(files, frozenset(name for name, slash, _ in inner if slash))

    def is_folder(self, path: str) -> bool:
        return not path or super().is_folder(path)
