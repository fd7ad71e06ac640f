"""How processes are found: each leaves an entry and its token in a folder of the user's.

Home folders are shared on clusters, so an entry names its host, and only that host judges it.
"""

import json
import os
import secrets
import shlex
import socket
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from types import NoneType
from typing import Literal, TypeAlias

import platformdirs

from tensorloupe.live.wire.protocol import HOST, decode, field
from tensorloupe.storage.source import Source

State: TypeAlias = Literal["running", "silent", "elsewhere"]
"""A silent process exists but does not answer, as when it is suspended."""

_FORMAT = 1
"""A later one may only add fields, so that every release finds the processes of every other."""
_ENTRY_BYTES = 64 * 1024
_COMMAND_LENGTH = 500
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_GREETING = b"\xff"
"""ZeroMQ sends it to whoever connects, from a thread that does not need Python's lock."""


@dataclass(frozen=True, slots=True)
class Process:
    name: str
    pid: int
    host: str
    rank: int | None
    started: float
    command: str
    port: int
    token_file: Path
    state: State = "running"

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def source(self) -> str:
        return str(Source("live", self.name))


def folder() -> Path:
    if given := os.environ.get("TENSORLOUPE_LIVE_DIR"):
        return Path(given).absolute()
    try:
        return (platformdirs.user_state_path("tensorloupe", False) / "live").absolute()
    except RuntimeError:
        raise FileNotFoundError("this user has no home folder") from None


def processes() -> list[Process]:
    """This host's first, oldest first. Those of its entries whose process is gone are cleared."""
    found = []
    for process in _entries():
        if process.host != socket.gethostname():
            found.append(replace(process, state="elsewhere"))
        elif state := knock(process.port, process.pid):
            found.append(replace(process, state=state))
        else:
            withdraw(process)
    return sorted(found, key=lambda each: (each.state == "elsewhere", each.started, each.name))


def knock(port: int, pid: int | None = None) -> State | None:
    """None if the process is gone. The port tells, since a pid may have passed to another."""
    try:
        with socket.create_connection((HOST, port), timeout=3) as door:
            door.settimeout(0.5)
            return "running" if door.recv(1) == _GREETING else None
    except ConnectionError:
        return None
    except OSError:
        # The forked workers of a killed process keep its port open.
        return None if pid is not None and _is_gone(pid) else "silent"


def _is_gone(pid: int) -> bool:
    if os.name != "posix":  # Windows does not fork, and there any signal ends the process.
        return False
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def enter(name: str, rank: int | None, port: int, token: str) -> Process:
    """Under `name` or, if this host has that, `name-2` and so on. Raises `OSError`."""
    home, host = folder(), socket.gethostname()
    home.mkdir(0o700, parents=True, exist_ok=True)
    command = shlex.join(sys.argv)[:_COMMAND_LENGTH]
    for before in _entries():
        if (before.host, before.port) == (host, port):  # It would pass for alive from now on.
            withdraw(before)
    while True:
        taken = {each.name for each in processes() if each.host == host}
        names = (name + (f"-{n}" if n > 1 else "") + (f".{rank}" if rank else "") for n in count(1))
        free = next(each for each in names if each not in taken)
        token_file = home / f"{os.getpid()}-{secrets.token_hex(4)}.token"
        own = Process(free, os.getpid(), host, rank, time.time(), command, port, token_file)
        _write(own, token)
        if not any(p.name == free and p.host == host and p != own for p in _entries()):
            return own
        # Another took the name in the same moment. The program's `random` is not ours to draw on.
        withdraw(own)
        time.sleep(secrets.randbelow(50) / 1000)


def withdraw(process: Process) -> None:
    for path in process.token_file.with_suffix(".json"), process.token_file:
        with suppress(OSError):
            path.unlink()


def _write(process: Process, token: str) -> None:
    keys = ("name", "pid", "host", "rank", "started", "command", "port")
    entry = json.dumps({"format": _FORMAT} | {key: getattr(process, key) for key in keys})
    files = {process.token_file: token, process.token_file.with_suffix(".json"): entry}
    try:
        for path, text in files.items():
            with os.fdopen(os.open(path, _NEW_FILE, 0o600), "w") as file:
                file.write(text + "\n")
    except OSError:
        withdraw(process)
        raise


def _entries() -> list[Process]:
    """One that is half written, or makes no sense, is passed over and left."""
    try:
        paths = folder().glob("*.json")
    except FileNotFoundError:
        return []
    found = []
    for path in paths:
        with suppress(OSError, ValueError), path.open("rb") as file:
            entry = decode(file.read(_ENTRY_BYTES))
            pid, port = field(entry, "pid", int), field(entry, "port", int)
            started = field(entry, "started", float)
            is_possible = 0 < pid < 2**31 and 0 < port < 2**16 and 0 < started < 2**34
            if is_possible:
                name, host, command = (field(entry, k, str) for k in ("name", "host", "command"))
                rank = field(entry, "rank", int, NoneType)
                token_file = path.with_suffix(".token")
                found.append(Process(name, pid, host, rank, started, command, port, token_file))
    return found
