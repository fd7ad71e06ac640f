"""A comparison of two traces as text: the pairs around the divergence, and the verdict."""

from collections.abc import Iterator, Sequence

from tensorloupe.comparison.traces.result import Link, Standing, TraceComparison
from tensorloupe.report.text.comparison import VERDICT_STYLES
from tensorloupe.report.text.listing import finding_lines
from tensorloupe.report.text.page import Column, Page, Row, Style, table
from tensorloupe.tensor import text
from tensorloupe.tensor.snapshot import Snapshot

_COLUMNS = (
    Column("Value in A"),
    Column("Module in B", right=False, spare=3),
    Column("Status", right=False),
    Column("Error"),
    Column("Worst token", spare=1),
    Column("Expected", spare=2),
)
_STYLES: dict[Standing, Style] = {"apart": "critical", "changed": "faint"}
_BEFORE, _AFTER = 6, 3


def trace_lines(comparison: TraceComparison, page: Page) -> Iterator[str]:
    for side, snapshot in (("A", comparison.a), ("B", comparison.b)):
        yield page.line(f"{side}  {snapshot.name}", "strong")
        yield from page.labelled("   ", described(snapshot), "plain")
    if shown := _telling(comparison):
        yield ""
        yield from table(_COLUMNS, list(map(_row, shown)), page)
        lone = (
            f"{len(own):,} only in {side}"
            for side, own in zip("AB", comparison.only, strict=True)
            if own
        )
        more = len(comparison.links) - len(shown)
        if rest := [text.counted(more, "more pair")] * bool(more) + list(lone):
            yield from page.paragraph(f"and {', '.join(rest)}; --json lists all", "faint")
    if findings := [each for each in comparison.findings if each.kind != "divergence"]:
        yield ""
        yield from finding_lines(findings, page)
    yield ""
    yield from page.paragraph(comparison.summary, VERDICT_STYLES[comparison.verdict])


def described(snapshot: Snapshot) -> str:
    assert snapshot.trace
    trace = snapshot.trace
    passes = text.counted(len(trace.passes), "pass", "passes")
    calls = text.counted(sum(len(run.calls) for run in trace.passes), "call")
    return ", ".join(filter(None, [trace.model, trace.runtime, passes, calls]))


def _telling(comparison: TraceComparison) -> Sequence[Link]:
    """Those around the divergence; or else those nearest to their limit, and the last."""
    links, found = comparison.links, comparison.divergence
    if found and found.link:
        at = links.index(found.link)
        return links[max(0, at - _BEFORE) : at + _AFTER + 1]
    unequal = [link for link in links if link.standing != "identical"]
    nearest = sorted(unequal, key=lambda link: -link.error / (link.limit or 1))[:_BEFORE]
    return [link for link in unequal if link in nearest or link is unequal[-1]]


def _row(link: Link) -> Row:
    figures = map(text.percent, (link.error, link.worst, link.expected))
    style = _STYLES.get(link.standing, "plain")
    detail = link.layout if link.standing == "apart" else ""
    return Row((link.a, link.modules[1], link.standing, *figures), style, detail)
