"""`tensorloupe stats`."""

from typing import Any

import click

from tensorloupe.anatomy.divisions.division import By
from tensorloupe.report.json.scan import scan_document
from tensorloupe.report.text.scan import scan_lines
from tensorloupe_app.cli import options, parts, scan_options, streams


@click.command("stats")
@scan_options.arguments
@options.decoded
@parts.arguments
@options.as_json
def command(decoded: bool, by: By | None, heads: int | None, as_json: bool, **asked: Any) -> int:
    """Print exact statistics of every tensor, and the findings."""
    with scan_options.scanned("Measuring", "weights" if decoded else "stored", **asked) as scanned:
        result, weights, chosen, run = scanned
        found = parts.measured(by, heads, (weights, chosen), run)
    if as_json:
        streams.write_json(scan_document(result, iter) | found.document)
    else:
        streams.write_lines(scan_lines(result, streams.page()))
        streams.write_lines(found.lines(streams.page()))
    return streams.conclude(result.trouble or found.trouble)
