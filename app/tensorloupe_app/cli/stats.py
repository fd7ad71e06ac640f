"""`tensorloupe stats`."""

from typing import Any

import click

from tensorloupe.report.json.results import scan_document
from tensorloupe.report.text.scan import scan_lines
from tensorloupe_app.cli import options, scan_options, streams


@click.command("stats")
@scan_options.arguments
@options.as_json
def command(as_json: bool, **asked: Any) -> int:
    """Print exact statistics of every tensor, and the findings."""
    result = scan_options.scanned("Measuring", **asked)
    if as_json:
        streams.write_json(scan_document(result))
    else:
        streams.write_lines(scan_lines(result, streams.page()))
    return streams.conclude(result.trouble)
