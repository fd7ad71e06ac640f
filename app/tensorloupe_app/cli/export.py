"""`tensorloupe export`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from tensorloupe.anatomy.decoding import as_float_model
from tensorloupe.api.spool import at_one_step
from tensorloupe.engine.job import Job
from tensorloupe.report.export.casts import cast_type
from tensorloupe.report.export.outcome import export_document
from tensorloupe.report.export.writer import Order, export
from tensorloupe.report.text.listing import finding_lines
from tensorloupe.storage.output import ANY_FILE, NO_FILE
from tensorloupe.tensor.slicing import parse_key
from tensorloupe_app.cli import options, streams
from tensorloupe_app.cli.progress import with_progress
from tensorloupe_app.cli.selection import check_filters

_UNFORCED = NO_FILE._replace(refusal="exists already; add --force to replace it")


@click.command("export")
@click.argument("source")
@click.argument("out", type=options.output)
@options.filters
@click.option("--slice", "key", metavar="INDEX", help="A part of each, as in numpy: '0:4, ::-1'.")
@click.option("--cast", metavar="DTYPE", help="Convert the tensors of its kind, as in float16.")
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
@options.decoded
@options.as_json
def command(
    source: str,
    out: Path,
    filters: Sequence[str],
    key: str | None,
    cast: str | None,
    force: bool,
    decoded: bool,
    as_json: bool,
) -> int:
    """Write tensors to OUT, which ends in .safetensors, .npy, .npz, .h5 or .csv.

    Of a damaged source, the whole tensors are written. Exits 1 if a cast overflows. A live process
    waits between two steps while it is read.
    """
    part, dtype = parse_key(key or ""), None if cast is None else cast_type(cast)
    with at_one_step(source, Job()) as stored:
        snapshot = as_float_model(stored) if decoded else stored
        check_filters(filters, [snapshot])
        order = Order(
            snapshot.matching(filters), out, part, dtype, over=ANY_FILE if force else _UNFORCED
        )
        exported = with_progress("Exporting", partial(export, order), tidy=True)
    if as_json:
        streams.write_json(export_document(exported))
    else:
        page = streams.page()
        streams.write_lines(
            [*finding_lines(exported.findings, page), *page.paragraph(exported.summary)]
        )
    return streams.conclude(exported.trouble, exported.overflow is not None)
