"""`tensorloupe desktop`."""

import click

from tensorloupe.tensor.text import printable
from tensorloupe_app import desktop
from tensorloupe_app.cli import status, streams


@click.command("desktop")
@click.argument("action", type=click.Choice(["install", "remove"]))
def command(action: str) -> int:
    """Add tensorloupe to your Linux desktop, or remove it from there.

    It is then in the menu of applications, and a double click on a checkpoint opens it. Only your
    own data folder is written to.
    """
    if action == "install":
        lines = [f"Wrote {path}" for path in desktop.install()]
        lines.append("A double click on a checkpoint now opens it. Open two at once to compare.")
    else:
        lines = [f"Removed {path}" for path in desktop.remove()] or ["It was not installed."]
    streams.write_lines(map(printable, lines))
    return status.OK
