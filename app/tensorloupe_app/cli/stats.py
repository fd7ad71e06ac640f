"""`tensorloupe stats`."""

from typing import Any

import click

from tensorloupe.report.json.results import scan_document
from tensorloupe.report.text.scan import scan_lines
from tensorloupe_app.cli import options, scan_options, streams


@click.command("stats")
@scan_options.arguments
@options.decoded
@options.as_json
def command(decoded: bool, as_json: bool, **asked: Any) -> int:
    """Print exact statistics of every tensor, and the findings."""
    result = scan_options.scanned("Measuring", "weights" if decoded else "stored", **asked)
    if as_json:
        streams.write_json(scan_document(result))
    else:
        streams.write_lines(scan_lines(result, streams.page()))
    return streams.conclude(result.trouble)
