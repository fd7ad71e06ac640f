"""`tensorloupe history`."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress

import click

from tensorloupe.api.feeds import feed_of
from tensorloupe.history.feed import Feed
from tensorloupe.history.figures import History
from tensorloupe.history.saves.search import NoSteps
from tensorloupe.live.viewer.accumulator import series_matcher
from tensorloupe.report.json.history import history_document
from tensorloupe.report.text.history import history_lines, news_lines
from tensorloupe.report.text.history_steps import chosen_steps, step_lines
from tensorloupe.tensor.findings import Finding
from tensorloupe_app.cli import options, status, streams
from tensorloupe_app.cli.scheduler import Runner, scheduled
from tensorloupe_app.cli.selection import refuse_unmatched


@click.command("history")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@options.filters
@options.scheduler
@options.as_json
@click.option("--follow", is_flag=True, help="Go on printing new steps, until Ctrl-C.")
def command(
    sources: Sequence[str],
    filters: Sequence[str],
    scheduler: str | None,
    as_json: bool,
    follow: bool,
) -> int:
    """Print how a run's tensors went over its steps: what froze, drifted, exploded or turned NaN.

    Give the run's folder, its checkpoints, a recording, or live:NAME.
    """
    with closing(feed_of(sources, filters)) as feed, scheduled(scheduler) as run:
        if follow:
            return _follow(feed, run, filters, as_json)
        history = run("Measuring", feed.measure)
    _check_filters(filters, history)
    if as_json:
        streams.write_json(history_document(history))
    else:
        streams.write_lines(history_lines(history, streams.page()))
    damage = [f.message for f in history.findings if f.kind == "unreadable" and f.step is None]
    return streams.conclude([*(step.problem for step in history.steps if step.problem), *damage])


def _follow(feed: Feed, run: Runner, filters: Sequence[str], as_json: bool) -> int:
    shown = empty = feed.history
    try:
        run("Measuring", feed.measure)
    except NoSteps as reason:
        streams.complain(f"{reason} Waiting.")
    while True:
        if (history := feed.history) is not shown:
            # A process may not have come to the tensor yet.
            if not (shown.names or history.stepwise):
                _check_filters(filters, history)
            if as_json:
                streams.write_json(history_document(history))
            elif history.stepwise:
                _write_latest(history, shown, is_first=shown is empty)
            else:
                _write_news(history, shown, is_first=shown is empty)
            shown = history
        if feed.ended:
            streams.complain(feed.ended)
            return status.OK
        time.sleep(feed.poll_seconds)
        with suppress(NoSteps):
            run("Measuring", feed.measure)


def _write_latest(history: History, shown: History, *, is_first: bool) -> None:
    """A row of the table and, only when there are new findings, those and the story."""

    def identity(finding: Finding) -> object:
        """A group grows, and a slow fault's start shifts, as more steps come."""
        is_dated = finding.severity == "critical" or not finding.tensors
        return finding.kind, finding.step if is_dated else finding.tensors[0]

    told = set(map(identity, shown.findings))
    findings = [finding for finding in history.findings if identity(finding) not in told]
    # The very last step may still be under way.
    columns = chosen_steps(history) if is_first else range(len(history.steps))[-2:-1]
    if is_first or findings:
        streams.write_lines([*news_lines(history, columns, findings, streams.page()), ""])
    elif history.steps[-2:-1] != shown.steps[-2:-1]:
        streams.write_lines(step_lines(history, columns, streams.page(), continued=True))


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

    def is_matched(pattern: str) -> bool:
        return any(map(series_matcher([pattern]), history.names))

    if history.stepwise or not all(step.problem for step in history.steps):
        refuse_unmatched(filters, is_matched, history.name, ())
