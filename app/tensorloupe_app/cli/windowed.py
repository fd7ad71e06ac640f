"""`tensorloupe-gui [A [B]]`: the window, for a launcher that has no terminal to write to."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click

from tensorloupe_app.cli import status, streams
from tensorloupe_app.cli.commands import sentence
from tensorloupe_app.display import NoWindow, Probe
from tensorloupe_app.launch import show_window


@click.command("tensorloupe-gui", context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("sources", metavar="[A [B]]", nargs=-1)
def command(sources: Sequence[str]) -> None:
    """Open the window as tensorloupe does, and tell of any trouble in a message box."""
    show_window(sources)


def main() -> NoReturn:
    streams.prepare()
    try:
        command.main(prog_name=command.name, standalone_mode=False)
    except click.Abort:
        os._exit(status.INTERRUPTED)  # A normal exit would wait for a thread that is compiling.
    except Exception as error:
        streams.complain(sentence(error))
        if not isinstance(error, NoWindow):
            _show(sentence(error))
        sys.exit(status.TROUBLE)
    sys.exit(status.OK)


def _show(trouble: str) -> None:
    with Probe() as probe, suppress(ImportError):
        if probe.problem() is None:
            from tensorloupe_app.gui.shell.alert import alert

            alert(trouble)


if __name__ == "__main__":
    main()
