"""`tensorloupe stats`."""

from collections.abc import Sequence
from functools import partial

import click

from tensorloupe.checks.scanning import scan
from tensorloupe.checks.thresholds import Thresholds
from tensorloupe.report.documents import scan_document
from tensorloupe.report.scan_text import scan_lines
from tensorloupe_app.cli import options, streams
from tensorloupe_app.cli.scheduling import scheduled
from tensorloupe_app.cli.selection import selected


@click.command("stats")
@click.argument("source")
@options.filters
@options.thresholds
@options.ignored_kinds
@options.scheduler
@options.as_json
def command(
    source: str,
    filters: Sequence[str],
    thresholds: dict[str, str],
    ignored: Sequence[str],
    scheduler: str | None,
    as_json: bool,
) -> int:
    """Print exact statistics of every tensor, and the findings."""
    given = Thresholds.of(thresholds, ignored)
    with selected([source], filters) as (snapshot,), scheduled(scheduler) as run:
        result = run("Measuring", partial(scan, snapshot, thresholds=given))
    if as_json:
        streams.write_json(scan_document(result))
    else:
        streams.write_lines(scan_lines(result, streams.page()))
    return streams.conclude(result.trouble)
