"""A process on another machine, whose messages the tensorloupe at the far end of ssh hands on.

Its token never leaves that machine.
"""

import time
from functools import lru_cache
from pathlib import Path
from typing import Any

from tensorloupe.live.wire import registry
from tensorloupe.live.wire.client import Client, Ended, Unreachable, read_token
from tensorloupe.live.wire.registry import Process
from tensorloupe.storage.remote.requests import result
from tensorloupe.storage.ssh.address import Host
from tensorloupe.storage.ssh.connection import connection_to
from tensorloupe.system.errors import Unavailable

_ENDED = "ended"


def processes_on(host: Host) -> list[Process]:
    def checked(answer: Any) -> list[Process]:
        found = []
        for name, pid, machine, rank, started, command, port, file, state in answer:
            if state not in ("running", "silent", "elsewhere") or not 0 < started < 2**34:
                raise ValueError
            numbers = int(pid), str(machine), None if rank is None else int(rank), float(started)
            found.append(Process(str(name), *numbers, str(command), int(port), Path(file), state))
        return found

    return result(connection_to(host).ask("processes", check=checked))


class FarClient(Client):
    def __init__(self, name: str, host: Host, entry: Process) -> None:
        super().__init__(name, entry.port, f"{host} {entry.token_file}".encode(), entry)
        self._host, self._process = host, entry

    def another(self) -> "FarClient":
        return FarClient(self.name, self._host, self._process)

    def exchange(self, frame: bytes, deadline: float) -> list[bytes] | None:
        def checked(answer: Any) -> Any:
            if answer not in (None, _ENDED) and list(map(type, answer)) != [bytes, bytes]:
                raise ValueError
            return answer

        self._check_open()
        asked = "relay", str(self._process.token_file), frame, deadline - time.monotonic()
        try:
            frames: list[bytes] | None = result(
                connection_to(self._host).ask(*asked, check=checked)
            )
        except Unavailable as lost:
            raise Unreachable(str(lost)) from None
        self._ended |= isinstance(frames, str)
        self._check_open()
        return frames


def listed_here() -> list[tuple[object, ...]]:
    return [
        (p.name, p.pid, p.host, p.rank, p.started, p.command, p.port, str(p.token_file), p.state)
        for p in registry.processes()
    ]


def relayed(token_file: str, frame: bytes, patience: float) -> object:
    """On the far side."""
    try:
        client = _client_of(token_file)
        return client.exchange(frame, time.monotonic() + patience) if client else _ENDED
    except Ended:
        return _ENDED


@lru_cache(maxsize=64)
def _client_of(token_file: str) -> Client | None:
    for each in registry.processes():
        if str(each.token_file) == token_file and each.state != "elsewhere":
            return Client(each.source, each.port, read_token(each.token_file), each)
    return None
