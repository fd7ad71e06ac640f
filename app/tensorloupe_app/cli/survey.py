"""`tensorloupe survey`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from tensorloupe.api.surveys import lined_up
from tensorloupe.comparison.pairs.importance import Importance
from tensorloupe.kinship.pipeline import survey
from tensorloupe.report.html.survey import write_survey_html
from tensorloupe.report.json.survey import survey_document
from tensorloupe.report.text.survey import survey_lines
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.cli import options, streams
from tensorloupe_app.cli.scheduler import scheduled
from tensorloupe_app.cli.selection import announce_travel


@click.command("survey")
@click.argument("base")
@click.argument("others", metavar="OTHER...", nargs=-1, required=True)
@click.option("--html", metavar="OUT", type=options.report, help="Also write it as one web page.")
@options.imatrix
@options.scheduler
@options.as_json
def command(
    base: str,
    others: Sequence[str],
    html: Path | None,
    imatrix: Path | None,
    scheduler: str | None,
    as_json: bool,
) -> int:
    """Tell how several models relate to BASE: fine-tunes, merges and quantizations.

    A model that cannot be read is listed with the reason, and the exit status is then 2.
    """
    importance = None if imatrix is None else Importance(imatrix)
    with lined_up(base, others) as (first, rest), scheduled(scheduler) as run:
        announce_travel([first, *(each for each in rest if isinstance(each, Snapshot))])
        result = run("Surveying", partial(survey, first, rest, importance))
        if html is not None:
            write_survey_html(result, html)
        if as_json:
            streams.write_json(survey_document(result))
        else:
            streams.write_lines(survey_lines(result, streams.page()))
    return streams.conclude(result.trouble)
