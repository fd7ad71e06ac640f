"""`tensorloupe demo`."""

from pathlib import Path

import click

from tensorloupe_app.cli import options, status
from tensorloupe_app.cli.window import show_or_print
from tensorloupe_app.demo import checkpoints


@click.command("demo")
@options.select
@options.screenshot
def command(select: str | None, screenshot: Path | None) -> int:
    """Train a small network for a moment, and open two of its checkpoints compared.

    One block is frozen between them, and a few NaN are planted in the later one.
    """
    with checkpoints() as paths:
        code = show_or_print([str(path) for path in paths], select, screenshot)
    return status.OK if code == status.FOUND else code  # They are meant to differ.
