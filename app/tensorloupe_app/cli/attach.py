"""`tensorloupe attach`."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

import click

from tensorloupe.live.wire.registry import Process, processes
from tensorloupe.report.json.listing import Document, document
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import printable
from tensorloupe_app.cli import options, status, streams

_NONE = "No process is being watched. Add tensorloupe.watch(model, optimizer) to a training script."
_STATES = {"running": "running", "silent": "not answering", "elsewhere": "on another host"}


@click.command("attach")
@click.argument("name", required=False)
@click.option(
    "--list", "listing", is_flag=True, help="Print the processes found, and open nothing."
)
@click.option("--address", metavar="[localhost:]PORT", help="This end of a tunnel to a process.")
@click.option("--token-file", metavar="FILE", help="That process's token, as --list names it.")
@options.select
@options.screenshot
@options.as_json
def command(
    name: str | None,
    listing: bool,
    address: str | None,
    token_file: str | None,
    select: str | None,
    screenshot: Path | None,
    as_json: bool,
) -> int:
    """Open the window on a process that called tensorloupe.watch or Inspector.start.

    Without NAME, on the only one that runs on this machine. ssh://HOST/NAME is one on another.
    """
    if (address is None) != (token_file is None):
        raise Error("--address and --token-file go together.")
    far, find = "", processes
    if name is not None and name.startswith("ssh://"):
        from tensorloupe.live.wire.relay import processes_on
        from tensorloupe.storage.ssh.address import parsed

        host, name = parsed(name)
        far, find, name = f"ssh://{host}/", partial(processes_on, host), name.strip("~") or None
    if [name is not None, listing or as_json, address is not None].count(True) > 1:
        raise Error("Give only one of NAME, --list and --address. --json goes with --list.")
    if as_json:
        streams.write_json(document({"processes": list(map(_document, find()))}))
        return status.OK
    if listing:
        streams.write_lines(_lines(find()))
        return status.OK

    from tensorloupe.live.wire.sources import connect, introduce
    from tensorloupe_app.cli.window import show_or_print

    if address is not None and token_file is not None:
        source = introduce(address, token_file)
    else:
        source = str(Source.of_process(far + (_only_name(find()) if name is None else name)))
        connect(source).close()  # A wrong name is told here, and not in an empty window.
    return show_or_print([source], select, screenshot)


def _only_name(found: Sequence[Process]) -> str:
    if not found:
        raise Error(_NONE)
    here = [process for process in found if process.state != "elsewhere"] or found
    chosen = [process for process in here if not process.rank] or here
    if len(chosen) > 1:
        names = ", ".join(process.name for process in here)
        raise Error(f"Several processes are being watched. Name one of: {names}.")
    return chosen[0].name


def _document(process: Process) -> Document:
    keys = ("name", "state", "host", "pid", "rank", "started", "command", "address")
    return {key: getattr(process, key) for key in keys} | {"token_file": str(process.token_file)}


def _lines(found: Sequence[Process]) -> Iterator[str]:
    if not found:
        yield _NONE
    for process in found:
        rank = "" if process.rank is None else f", rank {process.rank}"
        started = f"{datetime.fromtimestamp(process.started):%Y-%m-%d %H:%M}"
        lines = (
            f"{process.name}  {_STATES[process.state]}",
            f"  {process.host}, pid {process.pid}{rank}, since {started}: {process.command}",
            f"  --address {process.address} --token-file {process.token_file}",
        )
        yield from map(printable, lines)
