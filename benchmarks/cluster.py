"""A cluster of two workers on this machine: its time, and what it costs the central processes."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import psutil

from benchmarks.models import GPT2
from benchmarks.table import Row, slower
from tensorloupe.checks.scan import measure_tensors
from tensorloupe.engine.cluster.link import Link
from tensorloupe.engine.cluster.runner import Cluster
from tensorloupe.engine.job import Job
from tensorloupe.formats.local import open_path
from tests.clusters import Dask

_ROUNDS = 40
"""Over the same model, which stays in the system's cache, so that parcels reach their full size."""


def rows() -> Iterator[Row]:
    snapshot = open_path(GPT2.path())
    names = list(snapshot.entries) * _ROUNDS
    size = _ROUNDS * sum(entry.array.nbytes for entry in snapshot.entries.values())
    label = f"{size / 1e9:.0f} GB"

    def scan(cluster: Cluster | None, names: list[str]) -> tuple[list[object], float]:
        job, start = Job(), time.perf_counter()
        job.cluster = cluster
        summaries = [tensor.summary for tensor in measure_tensors(snapshot, names, job)]
        return summaries, time.perf_counter() - start

    with (
        TemporaryDirectory() as folder,
        closing(Dask(Path(folder))) as dask,
        closing(Cluster(dask.address)) as cluster,
    ):
        for where in (None, cluster):  # Loads the kernels.
            scan(where, list(snapshot.entries))
        expected, local = scan(None, names)
        central = psutil.Process(), psutil.Process(dask.scheduler.pid)
        before = [sum(process.cpu_times()[:2]) for process in central]
        moved: list[int] = []
        original = Link.measure

        def measure(link: Link, payload: bytes) -> object:
            future = original(link, payload)
            future.add_done_callback(lambda it: moved.append(len(payload) + len(it.result().data)))
            return future

        with patch.object(Link, "measure", measure):
            results, spread = scan(cluster, names)
        after = [sum(process.cpu_times()[:2]) for process in central]
    if results != expected:
        raise SystemExit("The cluster's statistics differ from the local ones.")

    yield slower(f"Statistics of {label} on two workers", spread, "local threads", local)
    for who, start, end in zip(("client", "scheduler"), before, after, strict=True):
        each = f"{1000 * (end - start) / len(moved):.1f} ms for each of {len(moved)} tasks"
        yield Row(f"The {who}'s processor time for that", each, "", "")
    share = f"1 in {size / sum(moved):,.0f}"
    yield Row("Bytes that travel for that", f"{sum(moved):,}", f"read: {label}", share)
