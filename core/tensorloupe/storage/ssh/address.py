"""`ssh://[USER@]HOST[:PORT]/PATH`. No part of it reaches a shell, or becomes an option of ssh's."""

import os
import re
from typing import NamedTuple

from tensorloupe.storage.urls import shown
from tensorloupe.system.errors import Error

COMMAND_VARIABLE = "TENSORLOUPE_SSH_COMMAND"
FAR_COMMAND = "serve-ssh"

# ssh itself hands user and host to a shell, in a ProxyCommand's %r and %h.
_URL = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<name>\w[\w.-]*)|\[(?P<numbers>[0-9a-f:.]+)\])"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<path>/.*)?",
    re.IGNORECASE | re.ASCII | re.DOTALL,
)


class Host(NamedTuple):
    name: str
    user: str = ""
    port: str = ""

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{self.user and self.user + '@'}{name}{self.port and ':' + self.port}"

    @property
    def arguments(self) -> list[str]:
        user, port = ["-l", self.user] * bool(self.user), ["-p", self.port] * bool(self.port)
        return [*user, *port, "--", self.name]

    @property
    def command(self) -> list[str]:
        """The user's config holds, but for what would open a port or take the command's place."""
        program = os.environ.get(COMMAND_VARIABLE) or "tensorloupe"
        options = ["-T", "-x", "-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none"]
        return ["ssh", *options, *self.arguments, f"{program} {FAR_COMMAND}"]


def parsed(url: str) -> tuple[Host, str]:
    """The path is without its first slash, so that `~/` begins one in the home folder."""
    if not (found := _URL.fullmatch(url)):
        raise Error(
            f"{shown(url)} is not a valid address. Write ssh://[USER@]HOST[:PORT]/PATH, with no "
            "password, and /~/ for the home folder."
        )
    host = Host(found["name"] or found["numbers"], found["user"] or "", found["port"] or "")
    return host, (found["path"] or "/~").strip("/")
