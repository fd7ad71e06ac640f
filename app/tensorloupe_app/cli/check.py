"""`tensorloupe check`."""

from collections.abc import Sequence
from functools import partial

import click

from tensorloupe.checks.scanning import scan
from tensorloupe.checks.thresholds import Thresholds
from tensorloupe.formats.zipped.checksums import verifying
from tensorloupe.report.listing import SCHEMA, finding_document
from tensorloupe.report.scan_text import check_lines
from tensorloupe_app.cli import options, streams
from tensorloupe_app.cli.scheduling import scheduled
from tensorloupe_app.cli.selection import selected


@click.command("check")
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
    """Read every value and print the findings. Exits 1 if one is critical, such as a NaN."""
    given = Thresholds.of(thresholds, ignored)
    with selected([source], filters) as (snapshot,), verifying(), scheduled(scheduler) as run:
        result = run("Checking", partial(scan, snapshot, thresholds=given))
    if as_json:
        findings = [finding_document(finding) for finding in result.findings]
        streams.write_json({"schema": SCHEMA, "findings": findings})
    else:
        streams.write_lines(check_lines(result, streams.page()))
    critical = any(finding.severity == "critical" for finding in result.findings)
    return streams.conclude(result.trouble, critical)
