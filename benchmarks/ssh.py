"""SmolLM2 behind the real ssh, with 50 ms of round trip added."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import tensorloupe
from benchmarks.models import SMOL, SMOL_INSTRUCT
from benchmarks.processes import TENSORLOUPE, run
from benchmarks.table import Row, milliseconds
from benchmarks.timing import best_times
from tensorloupe.api.sources import opened
from tensorloupe.engine.job import Job
from tensorloupe.measure import pictures
from tensorloupe.measure.samples import sample
from tensorloupe.storage.ssh.address import Host
from tensorloupe.storage.ssh.connection import close_all, connection_to
from tests import sshd

_ROUND_TRIP = 0.05
_EMBEDDING = "model.embed_tokens.weight"
_FRAME = pictures.Frame(range(0, 49152, 64), range(576))


def _moved(job: str, work: Callable[[], object], size: int, most: float) -> Row:
    link = connection_to(Host(sshd.HOST))
    before = link.moved
    work()
    share = (link.moved - before) / size
    cells = f"{(link.moved - before) / 2**20:.2f} MiB", f"{size / 2**20:.0f} MiB", f"{share:.2%}"
    return Row(f"Over ssh: {job}", *cells, f"under {most:.0%}", share < most)


def _look(source: str, *, exact: bool) -> float:
    """What a click does. Gives the seconds until the first picture."""
    with opened(source) as snapshot:
        array, start = snapshot.entries[_EMBEDDING].array, time.perf_counter()
        pictures.sketch(array, _FRAME, "extreme")
        first = time.perf_counter() - start
        sample(array)
        if exact:
            pictures.draw(array, _FRAME, "extreme", Job())
        return first


def rows() -> Iterator[Row]:
    files = [each.path() for each in (SMOL, SMOL_INSTRUCT)]
    a, b = (f"ssh://{sshd.HOST}{file.parent}" for file in files)
    size = files[0].stat().st_size
    with tempfile.TemporaryDirectory() as folder:
        with patch.dict(os.environ, sshd.set_up(folder, _ROUND_TRIP / 2)):
            yield _moved("stats", partial(tensorloupe.scan, a), size, 0.01)
            yield _moved("diff", partial(tensorloupe.compare, a, b), 2 * size, 0.01)
            yield _moved("the embedding's picture", partial(_look, a, exact=True), size, 0.05)
            first = min(_look(a, exact=False) for _ in range(3))
            close_all()
            trips = f"{first / _ROUND_TRIP:.1f} round trips"
            job = "Over ssh: a click's first picture"
            yield Row(job, milliseconds(first), "", trips, "at most 6", first <= 6 * _ROUND_TRIP)
            commands = (partial(run, *TENSORLOUPE, "stats", each) for each in (a, files[0].parent))
            there, here = best_times(*commands)
        cells = (
            milliseconds(there),
            f"on that machine: {milliseconds(here)}",
            f"+{there - here:.2f} s",
        )
        yield Row("Over ssh: stats, as a command", *cells, "at most +1.5 s", there - here <= 1.5)
