"""`tensorloupe diff`."""

from collections.abc import Sequence
from functools import partial

import click

from tensorloupe.comparison.comparing import compare
from tensorloupe.comparison.first_pairing import first_pairing
from tensorloupe.comparison.tolerance import Tolerance
from tensorloupe.report.comparison_text import comparison_lines
from tensorloupe.report.documents import comparison_document
from tensorloupe.tensor.errors import Error
from tensorloupe_app.cli import options, streams
from tensorloupe_app.cli.progress import with_progress
from tensorloupe_app.cli.selection import selected


@click.command("diff")
@click.argument("a")
@click.argument("b")
@click.option("--atol", type=float, help="A value passes if |a-b| <= atol + rtol*|b|.")
@click.option("--rtol", type=float, help="The relative part of that bound.")
@click.option(
    "--outliers", type=float, metavar="SHARE", help="The share of a tensor that may fail, 0 to 1."
)
@click.option(
    "--tolerance", "named", metavar="NAME", help="exact, close or approximate, in place of figures."
)
@click.option("--strict", is_flag=True, help="Exit 1 for equivalent sources too.")
@options.filters
@options.as_json
def command(
    a: str,
    b: str,
    atol: float | None,
    rtol: float | None,
    outliers: float | None,
    named: str | None,
    strict: bool,
    filters: Sequence[str],
    as_json: bool,
) -> int:
    """Compare A with B, value by value. Exits 1 if they differ.

    Sources that differ only by a cast, or within the tolerance, are equivalent and exit 0.
    """
    tolerance: Tolerance | str | None = named
    if (atol, rtol, outliers) != (None, None, None):
        if named is not None:
            raise Error("Give either --tolerance, or any of --atol, --rtol and --outliers.")
        tolerance = Tolerance(atol or 0.0, rtol or 0.0, outliers or 0.0)
    with selected([a, b], filters) as snapshots:
        result = with_progress(
            "Comparing", partial(compare, first_pairing(snapshots[0], snapshots[1]), tolerance)
        )
        if as_json:
            streams.write_json(comparison_document(result))
        else:
            streams.write_lines(comparison_lines(result, streams.page()))
    differs = result.verdict != "identical" if strict else result.verdict == "different"
    return streams.conclude(result.trouble, differs)
