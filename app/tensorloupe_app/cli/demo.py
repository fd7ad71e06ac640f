"""`tensorloupe demo`."""

from pathlib import Path

import click

from tensorloupe_app.cli import options, signals, status, streams
from tensorloupe_app.cli.window import show_or_print
from tensorloupe_app.demo import run_folder
from tensorloupe_app.display import NoWindow
from tensorloupe_app.launch import show_window


@click.command("demo")
@click.option("--live", is_flag=True, help="Watch it train, in another process.")
@options.select
@options.screenshot
def command(live: bool, select: str | None, screenshot: Path | None) -> int:
    """Train a small network for a moment, and open the history of its run.

    One block is frozen, one weight explodes, and in the end the network turns NaN.
    """
    with signals.outside_imports(tidy=True):  # Both have a temporary folder.
        if live:
            return _watch(select, screenshot)
        with run_folder() as folder:
            return show_or_print([str(folder)], select, screenshot)


def _watch(select: str | None, screenshot: Path | None) -> int:
    from tensorloupe_app.cli import history
    from tensorloupe_app.demo_live import trainer

    with trainer() as (source, recording, dismiss):
        streams.complain(f"Training as {source}, and recording to {recording} while this runs.")
        try:
            show_window([source], select, screenshot)
        except NoWindow as reason:
            streams.complain(str(reason))
            if screenshot:
                return status.TROUBLE
            dismiss()
            filters = () if select is None else (select,)
            invoke = click.get_current_context().invoke
            invoke(history.command, sources=[source], filters=filters, follow=True)
    return status.OK
