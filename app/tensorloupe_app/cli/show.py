"""`tensorloupe show`."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import click

from tensorloupe.anatomy.model import Model
from tensorloupe.api.moments import of_one_step
from tensorloupe.checks.measurement import Measured
from tensorloupe.measure.analysis import analyze
from tensorloupe.measure.analysis.figures import Analysis
from tensorloupe.measure.statistics.inspection import TensorInspection, inspect
from tensorloupe.measure.statistics.summary import Summary, summarize
from tensorloupe.report.json.listing import Document, describe, document
from tensorloupe.report.json.scan import tensor_document
from tensorloupe.report.text.analysis import analysis_lines
from tensorloupe.report.text.listing import finding_lines
from tensorloupe.report.text.tensor import full_lines, heading, inspection_lines, value_batches
from tensorloupe.report.view.place import place_in
from tensorloupe.tensor.arrays.memory import stilled
from tensorloupe.tensor.arrays.views import select
from tensorloupe.tensor.json_values import encode_value
from tensorloupe.tensor.slicing import parse_key
from tensorloupe.tensor.snapshot import Entry
from tensorloupe_app.cli import options, streams
from tensorloupe_app.cli.progress import with_progress
from tensorloupe_app.cli.selection import selected


@click.command("show")
@click.argument("source")
@click.argument("name")
@click.option("--slice", "key", metavar="INDEX", help="A part, as in numpy: '0:4, ::-1'.")
@click.option("--full", is_flag=True, help="Exact statistics, and every value.")
@click.option(
    "--analyze", "deep", is_flag=True, help="Exact statistics, spectrum, percentiles and outliers."
)
@options.decoded
@options.as_json
def command(
    source: str, name: str, key: str | None, full: bool, deep: bool, decoded: bool, as_json: bool
) -> int:
    """Print one tensor's layout, figures and first values, reading only a sample of it."""
    with selected([source], (), decoded=decoded) as (whole,):
        chosen = replace(whole, entries={name: whole.entry(name)})
        with of_one_step([chosen]) as (snapshot,):
            entry, title = snapshot.entry(name), name
            if key:
                entry = replace(entry, array=select(entry.array, parse_key(key)))
                title = f"{name}[{key.strip(' []()')}]"
            figures: Summary | TensorInspection
            # Beside an analysis, a sample's extremes would contradict the outliers.
            if full or deep:
                entry = replace(entry, array=stilled(entry.array))
                figures = with_progress("Measuring", partial(summarize, entry.array))
            else:
                figures = inspect(entry.array)
        analysis = with_progress("Analysing", partial(analyze, entry.array, None)) if deep else None
        choices = [finding for finding in snapshot.findings if finding.kind == "choice"]
        if as_json:
            findings = [*choices, *snapshot.late_findings()]
            shown = document(_fields(name, entry, figures, analysis), findings)
            if full:
                streams.write(_with_values(shown, entry))
            else:
                streams.write_json(shown)
        else:
            page = streams.page()
            streams.write_lines(finding_lines(choices, page))
            place = {} if key else place_in(Model(whole), name)
            streams.write_lines(heading(title, entry, place, page))
            if isinstance(figures, Summary):
                first = None if full else inspect(entry.array).preview
                streams.write_lines(full_lines(entry, figures, page, first))
            else:
                streams.write_lines(inspection_lines(entry, figures, page))
            if analysis:
                streams.write_lines(analysis_lines(analysis, page))
            for finding in snapshot.late_findings():
                streams.complain(finding.message)
        return streams.conclude(snapshot.damage)


def _fields(
    name: str, entry: Entry, figures: Summary | TensorInspection, analysis: Analysis | None
) -> Document:
    if isinstance(figures, TensorInspection):
        return describe(name, entry) | figures.to_dict()
    more = {"analysis": analysis.to_dict()} if analysis else {}
    return tensor_document(Measured.of(name, entry, figures)) | more


def _with_values(shown: Document, entry: Entry) -> Iterator[str]:
    """One document in pieces, since its values may not fit in memory."""
    yield json.dumps(shown | {"values": []}, allow_nan=False).removesuffix("]}")
    for number, batch in enumerate(value_batches(entry.array)):
        yield (", " if number else "") + json.dumps(list(map(encode_value, batch)))[1:-1]
    yield "]}\n"
