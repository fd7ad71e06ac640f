"""Requests that ask who is there: a cluster's workers, and the watched processes."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from tensorloupe.engine.cluster.runner import Cluster
from tensorloupe.engine.job import Job
from tensorloupe.live.wire.registry import Process, processes
from tensorloupe.tensor.text import counted
from tensorloupe_app.gui.requests.base import Request


@dataclass(frozen=True)
class TryCluster(Request):
    """Answers with a sentence about its workers."""

    address: str

    def run(self, job: Job) -> Iterator[str]:
        with closing(Cluster(self.address)) as cluster:
            link = cluster.connect(job)
        yield f"Ready: {counted(link.workers, 'worker')} with {counted(link.threads, 'thread')}."


@dataclass(frozen=True, eq=False)
class FindProcesses(Request):
    def run(self, job: Job) -> Iterator[list[Process]]:
        yield processes()
