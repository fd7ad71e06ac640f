"""The options that several commands share."""

from pathlib import Path

import click

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
filters = click.option(
    "--filter",
    "filters",
    metavar="GLOB",
    multiple=True,
    help="Only tensors whose whole name matches, as in '*.attn.*'. May be repeated.",
)
select = click.option("--select", metavar="NAME", help="Choose this tensor in the window.")
screenshot = click.option(
    "--screenshot",
    metavar="F.png",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Wait for all work, save the window's picture and quit.",
)
