"""`tensorloupe history`."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click

from tensorloupe.api.sources import open_source
from tensorloupe.history.locating import NoSteps
from tensorloupe.history.model import History
from tensorloupe.history.run import Run
from tensorloupe.report.history_document import history_document
from tensorloupe.report.history_text import history_lines, news_lines
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.names import glob_matcher
from tensorloupe_app.cli import options, streams
from tensorloupe_app.cli.progress import with_progress

_POLL_SECONDS = 2.0


@click.command("history")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@options.filters
@options.as_json
@click.option("--follow", is_flag=True, help="Go on printing new steps, until Ctrl-C.")
def command(sources: Sequence[str], filters: Sequence[str], as_json: bool, follow: bool) -> int:
    """Print how a run's tensors went over its steps: what froze, drifted, exploded or turned NaN.

    Give the run's folder, or its checkpoints.
    """
    run = Run(sources, open_source, filters)
    if follow:
        _follow(run, filters, as_json)
    history = with_progress("Measuring", run.measure)
    _check_filters(filters, history)
    if as_json:
        streams.write_json(history_document(history))
    else:
        streams.write_lines(history_lines(history, streams.page()))
    return streams.conclude([step.problem for step in history.steps if step.problem])


def _follow(run: Run, filters: Sequence[str], as_json: bool) -> NoReturn:
    shown = empty = run.history
    try:
        with_progress("Measuring", run.measure)
    except NoSteps as reason:
        streams.complain(f"{reason} Waiting.")
    while True:
        if (history := run.history) is not shown:
            if not shown.names:
                _check_filters(filters, history)
            if as_json:
                streams.write_json(history_document(history))
            else:
                _write_news(history, shown, is_first=shown is empty)
            shown = history
        time.sleep(_POLL_SECONDS)
        with suppress(NoSteps):
            with_progress("Measuring", run.measure)


def _write_news(history: History, shown: History, *, is_first: bool) -> None:
    old = {step.number: at for at, step in enumerate(shown.steps)}

    def figures(of: History, at: int) -> bytes:
        return of.figures["l2_norm"][: len(shown.names), at].tobytes()

    columns = [
        at
        for at, step in enumerate(history.steps)
        if step.number not in old or figures(history, at) != figures(shown, old[step.number])
    ]
    told = {(finding.kind, finding.step, finding.tensors) for finding in shown.findings}
    findings = [f for f in history.findings if (f.kind, f.step, f.tensors) not in told]
    there = {step.number for step in shown.steps if step.source is not None}
    gone = [step.problem for step in history.steps if step.source is None and step.number in there]
    for problem in gone:
        streams.write_lines(["", *streams.page().paragraph(problem)])
    if columns or findings:
        lines = news_lines(history, columns, findings, streams.page())
        streams.write_lines(lines if is_first else ["", *lines])


def _check_filters(filters: Sequence[str], history: History) -> None:
    """Unless a step that could not be read may hold the match."""
    for pattern in filters if not all(step.problem for step in history.steps) else ():
        if not any(map(glob_matcher([pattern]), history.names)):
            raise Error(f"No tensor of {history.name} matches {pattern!r}.")
