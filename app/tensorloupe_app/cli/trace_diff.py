"""`tensorloupe diff`, where the sources are traces."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from tensorloupe.comparison.rule_files.rules import Rules
from tensorloupe.comparison.traces.pipeline import compare_traces
from tensorloupe.report.html.traces import write_traces_html
from tensorloupe.report.json.traces import traces_document
from tensorloupe.report.text.traces import trace_lines
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.cli import streams
from tensorloupe_app.cli.scheduler import scheduled


def diff_traces(
    a: Snapshot,
    b: Snapshot,
    rules: Rules,
    *,
    max_error: float | None,
    strict: bool,
    html: Path | None,
    as_json: bool,
) -> int:
    with scheduled(None) as run:
        result = run("Comparing", partial(compare_traces, a, b, rules))
    held = (link for link in result.links if link.standing != "harmless")
    over = [link for link in held if max_error is not None and link.error > max_error]
    if over:
        message = (
            f"{text.counted(len(over), 'pair is', 'pairs are')} off by more than "
            f"{text.percent(max_error)}, first {over[0].a}."
        )
        finding = Finding("over_budget", "critical", tuple(link.a for link in over), message)
        result = replace(result, findings=(finding, *result.findings))
    if html is not None:
        write_traces_html(result, html)
    if as_json:
        streams.write_json(traces_document(result))
    else:
        streams.write_lines(trace_lines(result, streams.page()))
    differs = result.verdict == "different" or (strict and result.verdict == "equivalent")
    differs |= bool(over)
    doubts = result.details[:1] if result.verdict == "undecided" and not differs else ()
    return streams.conclude(result.trouble or doubts, differs)
