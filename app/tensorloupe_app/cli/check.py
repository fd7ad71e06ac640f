"""`tensorloupe check`."""

from typing import Any

import click

from tensorloupe.engine.cache.origins import of_today
from tensorloupe.formats.zipped.checksums import verifying
from tensorloupe.report.json.scan import check_document
from tensorloupe.report.text.scan import check_lines
from tensorloupe_app.cli import options, scan_options, streams


@click.command("check")
@scan_options.arguments
@options.as_json
def command(as_json: bool, **asked: Any) -> int:
    """Read every value and print the findings. Exits 1 if one is critical, such as a NaN."""
    with verifying(), of_today(), scan_options.scanned("Checking", "judged", **asked) as scanned:
        result = scanned.scan
    if as_json:
        streams.write_json(check_document(result))
    else:
        streams.write_lines(check_lines(result, streams.page()))
    critical = any(finding.severity == "critical" for finding in result.findings)
    return streams.conclude(result.trouble, critical)
