"""What `stats` and `check` share: their arguments, and the scan that these ask for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import click

from tensorloupe.anatomy.decoding import chosen_weights, decoded, weights_only
from tensorloupe.api.moments import of_one_step
from tensorloupe.api.sources import opened
from tensorloupe.checks.scan import Scan, scan_snapshot
from tensorloupe.checks.thresholds import KINDS, SETTABLE, Thresholds
from tensorloupe.checks.unjudged import FILTERED
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.cli import options
from tensorloupe_app.cli.scheduler import Runner, scheduled
from tensorloupe_app.cli.selection import check_filters, read_through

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


class Scanned(NamedTuple):
    """While the source is still open."""

    scan: Scan
    weights: Snapshot
    chosen: Snapshot
    """Those of the weights that pass the filters."""
    run: Runner


def arguments(function: Callable[..., int]) -> Callable[..., int]:
    """Those of `scanned`."""
    for add in (options.scheduler, _ignored, _thresholds, options.filters):
        function = add(function)
    return click.argument("source")(function)


@contextmanager
def scanned(
    doing: str,
    listing: Literal["stored", "weights", "judged"],
    *,
    source: str,
    filters: Sequence[str] = (),
    thresholds: Sequence[str] = (),
    ignored: Sequence[str] = (),
    scheduler: str | None = None,
) -> Iterator[Scanned]:
    given = Thresholds.of(dict(each.partition("=")[::2] for each in thresholds), ignored)
    with opened(source) as whole:
        all_weights = decoded(whole)
        shown = {"stored": whole, "judged": all_weights}.get(listing) or weights_only(all_weights)
        check_filters(filters, [shown], also=[whole] if listing == "judged" else [])
        weights = chosen_weights(all_weights, filters)
        is_all = shown is all_weights
        chosen = [weights] if is_all else [shown.matching(filters), weights]
        with read_through(chosen[:1]), scheduled(scheduler) as run, of_one_step(chosen) as taken:
            scan = partial(scan_snapshot, taken[0], thresholds=given, weights=taken[-1])
            result = run(doing, scan)
            if filters:
                result = replace(result, unjudged=(*result.unjudged, FILTERED))
            click.get_current_context().obj.append(result)
            yield Scanned(result, all_weights, taken[-1], run)
