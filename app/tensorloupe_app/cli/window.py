"""`tensorloupe [A [B]]`: the window or, where there can be none, the same request as text."""

from collections.abc import Sequence
from pathlib import Path

import click

from tensorloupe_app.cli import options, status, streams
from tensorloupe_app.display import NoWindow
from tensorloupe_app.launch import show_window

_HINT = """\
These commands need no window:
  tensorloupe ls SOURCE          the tree of layers
  tensorloupe stats SOURCE       exact statistics, and the findings
  tensorloupe show SOURCE NAME   one tensor
  tensorloupe diff A B           the comparison of two sources
  tensorloupe history RUN        a run over its steps
  tensorloupe --help             everything else"""


@click.command("tensorloupe")
@click.argument("sources", metavar="[A [B]]", nargs=-1)
@options.select
@options.screenshot
def command(sources: Sequence[str], select: str | None, screenshot: Path | None) -> int:
    """Open the window: empty, browsing A, comparing A with B, or on a run or several models."""
    return show_or_print(list(sources), select, screenshot)


def show_or_print(sources: Sequence[str], select: str | None, screenshot: Path | None) -> int:
    try:
        show_window(sources, select, screenshot)
    except NoWindow as reason:
        streams.complain(str(reason))
        code = _print_instead(sources, select)
        return status.TROUBLE if screenshot else code
    return status.OK


def _print_instead(sources: Sequence[str], select: str | None) -> int:
    from tensorloupe.api.feeds import content_of, have_steps
    from tensorloupe.storage.source import Source
    from tensorloupe_app.cli import diff, history, ls, show, stats, survey

    invoke = click.get_current_context().invoke
    code: int = status.OK
    filters = () if select is None else (select,)
    only = Source.of(sources[0]) if len(sources) == 1 else None
    if not sources:
        streams.write_lines([_HINT])
    elif len(sources) > 2 and not have_steps(list(map(Source.of, sources))):
        code = invoke(survey.command, base=sources[0], others=sources[1:])
    elif len(sources) > 2 or (only and not only.is_url and content_of(only) != "snapshot"):
        code = invoke(history.command, sources=sources, filters=filters)
    elif only is None:
        code = invoke(diff.command, a=sources[0], b=sources[1], filters=filters)
    elif select is None and only.is_url:  # Nor would the window fetch it all unasked.
        code = invoke(ls.command, source=sources[0], filters=())
    elif select is None:
        code = invoke(stats.command, source=sources[0], filters=(), thresholds=(), ignored=())
    else:
        code = invoke(show.command, source=sources[0], name=select)
    return code
