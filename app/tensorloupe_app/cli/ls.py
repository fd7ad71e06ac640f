"""`tensorloupe ls`. It imports nothing that measures: start-up is all of its time."""

from collections.abc import Sequence

import click

from tensorloupe.report.json.listing import listing_document
from tensorloupe.report.text.listing import listing_lines
from tensorloupe_app.cli import options, streams
from tensorloupe_app.cli.selection import selected


@click.command("ls")
@click.argument("source")
@options.filters
@options.decoded
@options.as_json
def command(source: str, filters: Sequence[str], decoded: bool, as_json: bool) -> int:
    """Print the tree of layers with types, shapes and sizes, from the headers alone."""
    with selected([source], filters, decoded=decoded) as (snapshot,):
        if as_json:
            streams.write_json(listing_document(snapshot, iter))
        else:
            streams.write_lines(listing_lines(snapshot, streams.page()))
        return streams.conclude(snapshot.damage)
