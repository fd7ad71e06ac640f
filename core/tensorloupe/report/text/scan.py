"""A scan as text: the table of statistics, and the findings."""

from collections.abc import Iterator

from tensorloupe.checks.measurement import Measured
from tensorloupe.checks.scan import Scan
from tensorloupe.report.text.listing import (
    finding_lines,
    finding_tally,
    headline,
    stored_type,
    styles_by_name,
)
from tensorloupe.report.text.page import Column, Page, Row, Style, table
from tensorloupe.tensor import text
from tensorloupe.tensor.outline import tree_order

_COLUMNS = (
    Column("Name"),
    Column("Type", right=False, spare=3),
    Column("Shape", right=False, spare=4),
    Column("Min"),
    Column("Max"),
    Column("Mean"),
    Column("Std"),
    Column("L2 norm", spare=2),
    Column("Zeros", spare=1),
    Column("NaN"),
    Column("Inf"),
)


def scan_lines(scan: Scan, page: Page) -> Iterator[str]:
    styles = styles_by_name(scan.findings_by_row)
    tensors = (scan.tensors[at] for at in tree_order([tensor.name for tensor in scan.tensors]))
    rows = (Row(_cells(tensor), styles.get(tensor.name, "plain")) for tensor in tensors)
    yield from headline(scan.snapshot, page)
    yield ""
    if scan.tensors:
        yield from table(_COLUMNS, rows, page)
        yield ""
    yield from check_lines(scan, page)


def check_lines(scan: Scan, page: Page) -> Iterator[str]:
    """The findings, what was not judged, and a last line that counts the findings."""
    if scan.findings or scan.unjudged:
        yield from finding_lines(scan.findings, page)
        for each in scan.unjudged:
            yield from page.labelled("unjudged  ", each.message, "info")
        yield ""
    read = [tensor.entry.array.size for tensor in scan.tensors if tensor.figures]
    tensors = text.counted(len(scan.tensors), "tensor")
    if len(read) < len(scan.tensors):
        tensors = f"{len(read):,} of {tensors}"
    sentence = f"Checked {text.counted(sum(read), 'value')} in {tensors}"
    style: Style = scan.findings[0].severity if scan.findings else "good"
    tally = finding_tally(scan.findings)
    if scan.unjudged and all(finding.severity == "info" for finding in scan.findings):
        style, tally = "info", f"{tally}, but not everything could be judged"
    told = f"{sentence}: {tally}. {scan.thresholds.caveat}"
    yield from page.paragraph(told.rstrip(), style)


def _cells(tensor: Measured) -> tuple[str, ...]:
    array = tensor.entry.array
    described = tensor.name, stored_type(tensor.entry), text.shape(array.shape)
    if (summary := tensor.summary) is None:
        return (*described, *[text.UNDEFINED] * 5, "", "", "")
    stats = summary.stats
    return (
        *described,
        *map(text.number, (stats.min, stats.max, stats.mean, stats.std, stats.l2_norm)),
        *(f"{n:,}" if n else "" for n in (stats.zero_count, stats.nan_count, stats.inf_count)),
    )
