"""`tensorloupe stats`."""

from typing import Any

import click

from tensorloupe.report.documents import scan_document
from tensorloupe.report.scan_text import scan_lines
from tensorloupe_app.cli import options, scanning, streams


@click.command("stats")
@scanning.arguments
@options.as_json
def command(as_json: bool, **asked: Any) -> int:
    """Print exact statistics of every tensor, and the findings."""
    result = scanning.scanned("Measuring", **asked)
    if as_json:
        streams.write_json(scan_document(result))
    else:
        streams.write_lines(scan_lines(result, streams.page()))
    return streams.conclude(result.trouble)
