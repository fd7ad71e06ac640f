"""The one command that gives the far side this very tensorloupe. It is shown, and never run."""

import json
import re
import shlex
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tensorloupe.storage.ssh.address import COMMAND_VARIABLE, Host
from tensorloupe.storage.urls import without_login

_PIP = "python3 -m pip install --upgrade --force-reinstall"


def remedy(host: Host) -> str:
    ssh = shlex.join(["ssh", *(each for each in host.arguments if each != "--")])
    there = f"If it lies in an environment there, name it in {COMMAND_VARIABLE}."
    with suppress(metadata.PackageNotFoundError, ValueError, LookupError):
        origin = json.loads(metadata.distribution("tensorloupe").read_text("direct_url.json") or "")
        return f"{there} To install it, run: {_command(ssh, origin)}"
    return f"{there} To install it, run there, in a clone of this release: {_PIP} ."


def _command(ssh: str, origin: dict[str, dict[str, str]]) -> str:
    """It is not on PyPI, so it must come from where this copy did."""
    url = str(origin["url"])
    if "vcs_info" in origin and not url.startswith("file:"):
        url = url if url.startswith("ssh:") else without_login(url)
        source = shlex.quote(f"git+{url}@{origin['vcs_info']['commit_id']}")
        return f"{ssh} {shlex.quote(f'{_PIP} {source}')}"
    if not url.startswith("file:"):
        return f"{ssh} {shlex.quote(f'{_PIP} {shlex.quote(without_login(url))}')}"
    path = Path(url2pathname(urlsplit(url).path))
    file = re.sub(r"[^\w.+-]", "_", path.name) if "archive_info" in origin else "tensorloupe.tar.gz"
    there = f"{ssh} {shlex.quote(f'cat > {file} && {_PIP} ./{file}')}"
    if "archive_info" in origin:
        return f"{there} < {shlex.quote(str(path))}"
    commit = origin.get("vcs_info", {}).get("commit_id", "HEAD")
    pack = ["git", "-C", str(path), "archive", "--format=tar.gz", "--prefix=tensorloupe/", commit]
    return f"{shlex.join(pack)} | {there}"
