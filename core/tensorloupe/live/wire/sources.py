"""From `live:NAME` to the process that it names."""

import re
from dataclasses import replace
from pathlib import Path

from tensorloupe.live.wire.client import Client, read_token
from tensorloupe.live.wire.registry import Process, knock, processes
from tensorloupe.live.wire.snapshots import snapshot_of
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot

_FIRST_WORD = 5.0
_FAR = "ssh://"
_introduced: dict[str, tuple[int, bytes]] = {}


def open_live(source: Source) -> Snapshot:
    """All of the part that it names, whatever its prefix."""
    client = connect(source)
    try:
        return replace(snapshot_of(client, source.part), owns_files=True)
    except BaseException:
        client.close()
        raise


def connect(source: str | Source) -> Client:
    """The caller closes the result. A part and a prefix in `source` are passed over."""
    name = (Source.of_process(source) if isinstance(source, str) else source).address
    title = str(Source("live", name))
    if name in _introduced:
        return Client(title, *_introduced[name])
    if name.startswith(_FAR):
        from tensorloupe.live.wire.relay import FarClient, processes_on
        from tensorloupe.storage.ssh.address import parsed

        host, own = parsed(name)
        return FarClient(title, host, _find(own, processes_on(host), f"on {host}"))
    process = _find(name, processes())
    return Client(title, process.port, read_token(process.token_file), process)


def introduce(address: str, token_file: Path | str) -> str:
    """A source, good in this program alone, for a process at the end of a tunnel."""
    given = re.fullmatch(r"(?:tcp://)?(?:(?:localhost|127\.0\.0\.1)?:)?([0-9]{1,5})", address)
    if not given or not 0 < (port := int(given[1])) < 2**16:
        raise Error(
            f"{address!r} is not a port of this machine, such as localhost:5555. A process listens "
            "on its own machine only; reach another's through a tunnel: ssh -L 5555:127.0.0.1:PORT."
        )
    token = read_token(Path(token_file))
    if knock(port) is None:
        raise Error(
            f"No watched process listens at {address}. Is the tunnel open, and to its port?"
        )
    with Client(address, port, token) as client:
        status = client.status(_FIRST_WORD)
    name = re.sub(r"[:/]", "-", f"{status.name}@{status.host}")
    if _introduced.get(name, (port,))[0] != port:
        name += f"-{port}"
    _introduced[name] = port, token
    return str(Source("live", name))


def _find(name: str, found: list[Process], where: str = "on this machine") -> Process:
    named = [p for p in found if p.name == name or (p.rank == 0 and f"{p.name}.0" == name)]
    if named and named[0].state != "elsewhere":
        return named[0]
    if named:
        there = named[-1]
        raise Error(
            f"{there.source} was started on {there.host}, and listens only there. "
            f"Run 'tensorloupe attach ssh://{there.host}/{there.name}'."
        )
    running = [p.name for p in found if p.state != "elsewhere"]
    if owner := next((each for each in running if name.startswith(f"{each}/")), None):
        raise Error(
            f"live:{owner} has no part {name[len(owner) + 1 :]!r}. There are /gradients, "
            "/activations, /evidence and /inspected; ::PREFIX takes a subtree."
        )
    others = f"These are: {', '.join(running)}." if running else "None is."
    raise Error(
        f"No process named {name!r} is being watched {where}: it has ended, or has not "
        f"called tensorloupe.watch yet. {others}"
    )
