"""Waiting for long work, with a bar on standard error if that is a terminal."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from tensorloupe.engine.job import Job
from tensorloupe.measure.kernels.first_run import COMPILING, compiling
from tensorloupe_app.cli import signals

_T = TypeVar("_T")

_QUIET_SECONDS = 0.4
_POLL_SECONDS = 0.1


def with_progress(doing: str, work: Callable[[Job], _T], *, tidy: bool = False) -> _T:
    """The result of `work`. It runs on a thread, so that Ctrl-C is heard even while compiling.

    With `tidy`, work that is interrupted or killed is waited for, so that it can remove what it
    half wrote. A second Ctrl-C ends that wait.
    """
    job = Job()
    outcome: Future[_T] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work(job))
        except BaseException as error:
            outcome.set_exception(error)

    def goes_on() -> bool:
        worker.join(_POLL_SECONDS)
        return worker.is_alive() and not heard

    worker = threading.Thread(target=attempt, daemon=True)
    with signals.held_back() as heard:
        worker.start()
        try:
            shown_from = time.monotonic() + _QUIET_SECONDS
            while goes_on():
                if time.monotonic() >= shown_from and _can_draw():
                    _draw(doing, job, goes_on)
        finally:
            job.cancel()
            while tidy and worker.is_alive() and heard.count(signal.SIGINT) < 2:
                worker.join(_POLL_SECONDS)
    return outcome.result()


def _can_draw() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def _draw(doing: str, job: Job, goes_on: Callable[[], bool]) -> None:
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
        while goes_on():
            if job.done:
                bar.update(task, total=job.total, completed=job.done)
            bar.update(task, description=f"{doing}: {COMPILING}" if compiling.is_set() else doing)
            bar.refresh()
