"""`tensorloupe show`."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import click

from tensorloupe.api.sources import opened
from tensorloupe.checks.measured import Measured
from tensorloupe.formats.versions import CHOICE
from tensorloupe.measure.analysis import analyze
from tensorloupe.measure.inspection import inspect
from tensorloupe.measure.summary import summarize
from tensorloupe.report.analysis_text import analysis_lines
from tensorloupe.report.documents import tensor_document
from tensorloupe.report.listing import SCHEMA
from tensorloupe.report.listing_text import finding_lines
from tensorloupe.report.tensor_text import full_lines, inspection_lines, value_batches
from tensorloupe.tensor.json_values import encode_value
from tensorloupe.tensor.memory import stilled
from tensorloupe.tensor.slicing import parse_key
from tensorloupe.tensor.views import select
from tensorloupe_app.cli import options, streams
from tensorloupe_app.cli.progress import with_progress


@click.command("show")
@click.argument("source")
@click.argument("name")
@click.option("--slice", "key", metavar="INDEX", help="A part, as in numpy: '0:4, ::-1'.")
@click.option("--full", is_flag=True, help="Exact statistics, and every value.")
@click.option("--analyze", "deep", is_flag=True, help="Spectrum, percentiles, outliers and more.")
@options.as_json
def command(source: str, name: str, key: str | None, full: bool, deep: bool, as_json: bool) -> int:
    """Print one tensor's layout, figures and first values, reading only a sample of it."""
    with opened(source) as snapshot:
        entry, title = snapshot.entry(name), name
        if key is not None:
            entry = replace(entry, array=select(entry.array, parse_key(key)))
            title = f"{name}[{key.strip(' []()')}]"
        if full or deep:
            entry = replace(entry, array=stilled(entry.array))
        if not as_json:
            choices = [finding for finding in snapshot.findings if finding.kind == CHOICE]
            streams.write_lines(finding_lines(choices, streams.page()))
        analysis = with_progress("Analysing", partial(analyze, entry.array, None)) if deep else None
        more = {"analysis": analysis.to_dict()} if analysis else {}
        # Beside an analysis, a sample's extremes would contradict the outliers.
        if full or (deep and not as_json):
            summary = with_progress("Measuring", partial(summarize, entry.array))
            if as_json:
                streams.write(_full_json(Measured(name, entry, summary), more))
            else:
                first = None if full else inspect(entry.array).preview
                streams.write_lines(full_lines(title, entry, summary, streams.page(), first))
        elif as_json:
            named = {"schema": SCHEMA, "name": name, "packed": entry.packed or None}
            streams.write_json(named | inspect(entry.array).to_dict() | more)
        else:
            streams.write_lines(
                inspection_lines(title, entry, inspect(entry.array), streams.page())
            )
        if analysis and not as_json:
            streams.write_lines(analysis_lines(analysis, streams.page()))
        for finding in snapshot.late_findings():
            streams.complain(finding.message)
        return streams.conclude(snapshot.damage)


def _full_json(tensor: Measured, more: dict[str, Any]) -> Iterator[str]:
    """One document in pieces, since its values may not fit in memory."""
    document = {"schema": SCHEMA, **tensor_document(tensor), **more, "values": []}
    yield json.dumps(document, allow_nan=False).removesuffix("]}")
    for number, batch in enumerate(value_batches(tensor.entry.array)):
        yield (", " if number else "") + json.dumps(list(map(encode_value, batch)))[1:-1]
    yield "]}\n"
