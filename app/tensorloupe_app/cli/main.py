"""The entry point: turns every ending into an exit status.

It imports next to nothing, because Ctrl-C gives a traceback until `main` has begun.
"""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from tensorloupe_app.cli import signals, status

# Modules and results stay until the end, so looking among them for garbage finds next to none:
# about a thousand objects, in a diff that makes 600,000.
_BETWEEN_COLLECTIONS = 1_000_000


def main() -> None:
    gc.set_threshold(_BETWEEN_COLLECTIONS)
    kept: list[object] = []
    kept.append(kept)  # As a cycle it is never freed, which for a large model would take long.
    try:
        with signals.outside_imports():
            code = run(sys.argv[1:], kept)
    except KeyboardInterrupt:  # A second one, or one while the trouble was being told.
        code = status.INTERRUPTED
    # A normal exit would wait for a thread that is compiling, and flush into a closed pipe or a
    # full disk, which changes the status.
    if code not in (status.INTERRUPTED, status.CLOSED_PIPE):
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # No traceback from an exit handler.
            gc.freeze()  # Taking numba's objects apart would be a quarter of a short run.
            sys.exit(code)
    os._exit(code)


def run(arguments: Sequence[str], kept: list[object] | None = None) -> int:
    """Run a command line and give its exit status. Large results are left in `kept`."""
    from tensorloupe_app.cli import commands, streams

    streams.prepare()
    try:
        return commands.dispatch(list(arguments), [] if kept is None else kept)
    except KeyboardInterrupt:
        return status.INTERRUPTED
    except BrokenPipeError:
        return status.CLOSED_PIPE
    except Exception as error:
        if _began_with_ctrl_c(error):
            return status.INTERRUPTED
        streams.complain(commands.sentence(error))
        return status.TROUBLE


def _began_with_ctrl_c(error: BaseException | None) -> bool:
    """Qt makes a `SystemError` of one that comes while it calls back into Python."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
