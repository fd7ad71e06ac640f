"""`tensorloupe demo`."""

from pathlib import Path

import click

from tensorloupe_app.cli import options
from tensorloupe_app.cli.window import show_or_print
from tensorloupe_app.demo import run_folder


@click.command("demo")
@options.select
@options.screenshot
def command(select: str | None, screenshot: Path | None) -> int:
    """Train a small network for a moment, and open the history of its run.

    One block is frozen, one weight explodes, and in the end the network turns NaN.
    """
    with run_folder() as folder:
        return show_or_print([str(folder)], select, screenshot)
