"""`tensorloupe cache`."""

import click

from tensorloupe.engine.cache import database
from tensorloupe.report.json.listing import document
from tensorloupe.tensor import text
from tensorloupe_app.cli import options, status, streams


@click.command("cache")
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
@options.as_json
def command(action: str, as_json: bool) -> int:
    """Show the cache of results, or clear it.

    TENSORLOUPE_CACHE=off turns it off, and TENSORLOUPE_CACHE=FOLDER moves it.
    """
    before = database.size()
    if action == "clear":
        database.clear()
    path, count, size = str(database.location()), database.result_count(), database.size()
    limit, is_on = database.LIMIT_BYTES, database.is_on()
    if as_json:
        figures = {"results": count, "bytes": size, "limit_bytes": limit}
        streams.write_json(document({"path": path, "enabled": is_on, **figures}))
    elif action == "clear":
        streams.write_lines([f"Cleared {text.byte_size(before)} from {text.printable(path)}."])
    else:
        room = f"{text.byte_size(size)} of at most {text.byte_size(limit)}"
        lines = [text.printable(path), f"{text.counted(count, 'result')} in {room}."]
        streams.write_lines(lines if is_on else [*lines, "TENSORLOUPE_CACHE has turned it off."])
    return status.OK
