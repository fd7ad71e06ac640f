"""The options that several commands share."""

from pathlib import Path

import click

from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.system.paths import path_of


def local(given: str) -> Path:
    """The type of a file that is no source. As a path, a URL would be shown with its secrets."""
    if (source := Source.of(given)).is_url:
        raise Error(f"{source} is a URL, which only a source may be. Name a local file.")
    if not given:
        raise ValueError("The path is empty.")
    return path_of(given)


def output(given: str) -> Path:
    """The type of a file to write. A place that cannot be written is refused before the work."""
    from tensorloupe.storage.output import check_writable

    check_writable(path := local(given))
    return path


def report(given: str) -> Path:
    """As `output`. With its name forgotten, the option would take a checkpoint's."""
    from tensorloupe.storage.output import REPORT, check_writable

    check_writable(path := local(given), over=REPORT)
    return path


def picture(given: str) -> Path:
    """As `report`."""
    from tensorloupe.storage.output import check_writable, pictures_like

    check_writable(path := local(given), over=pictures_like(path))
    return path


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
decoded = click.option(
    "--decoded", is_flag=True, help="Quantized weights as floats, in place of codes and scales."
)
filters = click.option(
    "--filter",
    "filters",
    metavar="GLOB",
    multiple=True,
    help="Only tensors whose whole name matches, as in '*.attn.*'. May be repeated.",
)
imatrix = click.option(
    "--imatrix",
    metavar="FILE",
    type=local,
    help="Also weigh each column's error by this importance matrix of llama.cpp's.",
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
    type=picture,
    help="Wait for all work, save the window's picture and quit.",
)
