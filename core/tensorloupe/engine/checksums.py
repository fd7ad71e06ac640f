"""Giving a fold's result only once the checksums over its bytes have passed.

Most checksums are complete with the fold's last chunk. One that covers several tensors is not, and
then the result waits for the others, so that nothing is read twice.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from tensorloupe.engine.job import Job
from tensorloupe.storage.checked import Checked
from tensorloupe.storage.interruption import interruptible
from tensorloupe.system.errors import Error, SourceChanged

P = TypeVar("P")

_FEW_BYTES = 2 * 1024 * 1024


class Total(NamedTuple, Generic[P]):
    result: P | Error
    checked: set[Checked]
    """The storages that it rests on."""
    nbytes: int
    """Of the largest array that was read for it."""


def vouched(totals: Iterable[Total[P]], job: Job) -> Iterator[P | Error]:
    """The results in order, with an error for each one that rests on damaged bytes."""
    waiting: deque[Total[P]] = deque()
    for total in totals:
        waiting.append(total)
        while waiting and _is_due(waiting[0]):
            yield _verified(waiting.popleft(), job)
    while waiting:
        yield _verified(waiting.popleft(), job)


def _is_due(total: Total[P]) -> bool:
    return all(each.unread <= max(total.nbytes, _FEW_BYTES) for each in total.checked)


def _verified(total: Total[P], job: Job) -> P | Error:
    if total.checked and not isinstance(total.result, Error):
        try:
            with interruptible(job.check):
                for storage in total.checked:
                    storage.finish(job.wait_turn)
        except SourceChanged:
            raise
        except Error as error:
            return error.with_traceback(None)
    return total.result
