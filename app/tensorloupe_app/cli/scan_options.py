"""What `stats` and `check` share: their arguments, and the scan that these ask for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import click

from tensorloupe.api.moments import of_one_step
from tensorloupe.checks.scan import Scan, scan_snapshot
from tensorloupe.checks.thresholds import KINDS, SETTABLE, Thresholds
from tensorloupe.checks.unjudged import FILTERED
from tensorloupe_app.cli import options
from tensorloupe_app.cli.scheduler import scheduled
from tensorloupe_app.cli.selection import selected

_thresholds = click.option(
    "--threshold",
    "thresholds",
    metavar="NAME=NUMBER",
    multiple=True,
    help=f"Where a finding begins, as in extreme=1e4. May be repeated. For: {', '.join(SETTABLE)}.",
)
_ignored = click.option(
    "--ignore",
    "ignored",
    metavar="KIND",
    multiple=True,
    help=f"Leave out a kind of finding. May be repeated. One of: {', '.join(KINDS)}.",
)


def arguments(function: Callable[..., int]) -> Callable[..., int]:
    """Those of `scanned`."""
    for add in (options.scheduler, _ignored, _thresholds, options.filters):
        function = add(function)
    return click.argument("source")(function)


def scanned(
    doing: str,
    *,
    source: str,
    filters: Sequence[str] = (),
    thresholds: Sequence[str] = (),
    ignored: Sequence[str] = (),
    scheduler: str | None = None,
) -> Scan:
    given = Thresholds.of(dict(each.partition("=")[::2] for each in thresholds), ignored)
    with (
        selected([source], filters) as chosen,
        scheduled(scheduler) as run,
        of_one_step(chosen) as (snapshot,),
    ):
        result = run(doing, partial(scan_snapshot, snapshot, thresholds=given))
    return replace(result, unjudged=(*result.unjudged, FILTERED)) if filters else result
