"""`--scheduler`: waiting for work whose folds run on a cluster, if one was named."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Protocol, TypeVar

from tensorloupe.engine.job import Job
from tensorloupe_app.cli.progress import with_progress

_T = TypeVar("_T")


class Runner(Protocol):
    def __call__(self, doing: str, work: Callable[[Job], _T], /) -> _T: ...


@contextmanager
def scheduled(address: str | None) -> Iterator[Runner]:
    """Gives `with_progress`, or its like. An unfit cluster is refused before any work."""
    if address is None:
        yield with_progress
        return
    from tensorloupe.engine.cluster.runner import Cluster

    def run(doing: str, work: Callable[[Job], _T]) -> _T:
        def there(job: Job) -> _T:
            job.cluster = cluster
            return work(job)

        return with_progress(doing, there)

    with closing(Cluster(address)) as cluster:
        with_progress("Connecting", cluster.connect)
        yield run
