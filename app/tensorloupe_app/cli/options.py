"""The options that several commands share."""

from pathlib import Path
from typing import Any

import click

from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.urls import is_url, shown


def local(given: str) -> str:
    """The type of a file that is no source. As a path, a URL would be shown with its secrets."""
    if is_url(given):
        raise Error(f"{shown(given)} is a URL, which only a source may be. Name a local file.")
    return given


class _LocalFile(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(local(value), param, ctx)


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
filters = click.option(
    "--filter",
    "filters",
    metavar="GLOB",
    multiple=True,
    help="Only tensors whose whole name matches, as in '*.attn.*'. May be repeated.",
)
thresholds = click.option(
    "--threshold",
    "thresholds",
    metavar="NAME=NUMBER",
    multiple=True,
    callback=lambda _context, _option, given: dict(each.partition("=")[::2] for each in given),
    help="Where a finding begins, as in extreme=1e4. May be repeated.",
)
ignored_kinds = click.option(
    "--ignore",
    "ignored",
    metavar="KIND",
    multiple=True,
    help="Leave out a kind of finding, such as dead_rows. May be repeated.",
)
scheduler = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Measure on the workers of this Dask scheduler, as in tcp://host:8786.",
)
select = click.option("--select", metavar="NAME", help="Choose this tensor in the window.")
screenshot = click.option(
    "--screenshot",
    metavar="F.png",
    type=_LocalFile(dir_okay=False, readable=False, path_type=Path),
    help="Wait for all work, save the window's picture and quit.",
)
