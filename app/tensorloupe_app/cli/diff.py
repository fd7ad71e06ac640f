"""`tensorloupe diff`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from tensorloupe.anatomy.divisions.division import By
from tensorloupe.api.moments import of_one_step
from tensorloupe.comparison.by_name.first_pairing import first_pairing
from tensorloupe.comparison.pairs.importance import Importance
from tensorloupe.comparison.pairs.subset import narrowed
from tensorloupe.comparison.pairs.tolerance import NAMED, Tolerance
from tensorloupe.comparison.pipeline import compare, weighed
from tensorloupe.comparison.rule_files.rules import Rules
from tensorloupe.comparison.rule_files.toml_file import read_rules
from tensorloupe.comparison.traces.sides import as_traces
from tensorloupe.comparison.verdict.budget import held_to
from tensorloupe.report.html import write_html
from tensorloupe.report.json.comparison import comparison_document
from tensorloupe.report.text.comparison import comparison_lines
from tensorloupe.system.errors import Error
from tensorloupe_app.cli import options, parts, streams
from tensorloupe_app.cli.scheduler import scheduled
from tensorloupe_app.cli.selection import announce_travel, check_filters, selected


@click.command("diff")
@click.argument("a")
@click.argument("b")
@click.option("--atol", type=float, metavar="X", help="A value passes if |a-b| <= atol + rtol*|b|.")
@click.option("--rtol", type=float, metavar="X", help="The relative part of that bound.")
@click.option(
    "--outliers", type=float, metavar="SHARE", help="The share of a tensor that may fail, 0 to 1."
)
@click.option(
    "--tolerance",
    "named",
    metavar="NAME",
    type=click.Choice(list(NAMED)),
    help="exact, close or approximate, in place of figures.",
)
@click.option(
    "--max-error",
    type=float,
    metavar="SHARE",
    help="Exit 1 if a pair's relative change is larger, whatever explains it.",
)
@click.option("--strict", is_flag=True, help="Exit 1 for equivalent sources too.")
@click.option(
    "--rules",
    "rule_file",
    metavar="FILE",
    type=options.local,
    help="Pair and ignore as this file says.",
)
@click.option("--by-name", is_flag=True, help="Infer nothing: pair by equal names and by rules.")
@click.option(
    "--as-traces",
    "insist",
    is_flag=True,
    help="Take both for the values of a run, in order, such as two folders of .npy files.",
)
@click.option(
    "--html", metavar="OUT", type=options.report, help="Also write the comparison as one web page."
)
@options.imatrix
@parts.arguments
@options.filters
@options.scheduler
@options.as_json
def command(
    a: str,
    b: str,
    atol: float | None,
    rtol: float | None,
    outliers: float | None,
    named: str | None,
    max_error: float | None,
    strict: bool,
    rule_file: Path | None,
    by_name: bool,
    insist: bool,
    html: Path | None,
    imatrix: Path | None,
    by: By | None,
    heads: int | None,
    filters: Sequence[str],
    scheduler: str | None,
    as_json: bool,
) -> int:
    """Compare A with B, value by value. Exits 1 if they differ.

    Sources that differ only by names, layout, rounding or the tolerance are equivalent and exit 0.
    If nothing differs but a weight could not be compared, they are undecided and exit 2.
    Of two traces, it names the first module that answers otherwise.
    """
    if max_error is not None and not 0 <= max_error < math.inf:
        raise Error(f"--max-error is {max_error}, but must be a share, such as 0.05 for 5 %.")
    tolerance: Tolerance | str | None = named
    if (atol, rtol, outliers) != (None, None, None):
        if named is not None:
            raise Error("Give either --tolerance, or any of --atol, --rtol and --outliers.")
        tolerance = Tolerance(atol or 0.0, rtol or 0.0, outliers or 0.0)
    rules = Rules() if rule_file is None else read_rules(rule_file)
    importance = None if imatrix is None else Importance(imatrix)
    with selected([a, b], ()) as both:  # Filtered once paired, so that counterparts stay.
        announce_travel(both)
        if traces := as_traces(*both, insist=insist):
            from tensorloupe_app.cli.trace_diff import diff_traces

            if tolerance or by or filters or scheduler or imatrix:
                raise Error(
                    "Two traces are compared whole, here, and to a tolerance that is worked out: "
                    "--filter, --by, --imatrix, --scheduler and tolerances do not apply. "
                    "--max-error does."
                )
            rules = replace(rules, infer=not by_name)
            return diff_traces(
                *traces, rules, max_error=max_error, strict=strict, html=html, as_json=as_json
            )
        check_filters(filters, both)
        with of_one_step(both) as (first, second):
            whole = first_pairing(first, second, replace(rules, infer=not by_name))
            pairing = narrowed(whole, filters)
            if (filters or whole.ignored) and not (pairing.a.entries or pairing.b.entries):
                raise Error(f"{rule_file} ignores every tensor that there is to compare.")
            with scheduled(scheduler) as run:
                result = run("Comparing", partial(compare, pairing, tolerance))
                found = parts.measured(by, heads, result.pairing, run)
                if importance is not None:
                    result = run("Weighing", partial(weighed, result, importance))
                if max_error is not None:
                    result = held_to(result, max_error)
                if html is not None:
                    run("Writing the report", partial(write_html, result, html))
        click.get_current_context().obj.append(result)
        if as_json:
            streams.write_json(comparison_document(result, iter) | found.document)
        else:
            streams.write_lines(comparison_lines(result, streams.page()))
            streams.write_lines(found.lines(streams.page()))
    differs = result.verdict == "different" or (strict and result.verdict == "equivalent")
    differs |= any(finding.kind == "over_budget" for finding in result.findings)
    trouble = result.trouble or found.trouble
    return streams.conclude(trouble or ([] if differs else result.reasons[:1]), differs)
