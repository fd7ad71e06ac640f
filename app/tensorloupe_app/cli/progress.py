"""Waiting for long work, with a bar on standard error if that is a terminal."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from tensorloupe.engine.job import Job
from tensorloupe.measure.first_run import COMPILING, compiling

_T = TypeVar("_T")

_QUIET_SECONDS = 0.4
_POLL_SECONDS = 0.1


def with_progress(doing: str, work: Callable[[Job], _T], *, tidy: bool = False) -> _T:
    """The result of `work`. It runs on a thread, so that Ctrl-C is heard even while compiling.

    With `tidy`, interrupted work is waited for, so that it can remove what it half wrote.
    """
    job = Job()
    outcome: Future[_T] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work(job))
        except BaseException as error:
            outcome.set_exception(error)

    worker = threading.Thread(target=attempt, daemon=True)
    try:
        worker.start()
        worker.join(_QUIET_SECONDS)
        if worker.is_alive() and sys.stderr.isatty():
            _draw(doing, job, worker)
        while worker.is_alive():
            worker.join(_POLL_SECONDS)  # On Windows, a wait with no limit is deaf to Ctrl-C.
    finally:
        job.cancel()
        if tidy:
            wait([outcome])
    return outcome.result()


def _draw(doing: str, job: Job, worker: threading.Thread) -> None:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task(doing, total=None)
    with bar:
        while worker.is_alive():
            if job.done:
                bar.update(task, total=job.total, completed=job.done)
            bar.update(task, description=f"{doing}: {COMPILING}" if compiling.is_set() else doing)
            bar.refresh()
            worker.join(_POLL_SECONDS)
