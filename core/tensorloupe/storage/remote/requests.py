"""Running requests: many at once, each tried several times, with waits that can be cancelled."""

import logging
import os
import random
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from time import sleep
from typing import Any, TypeVar

from tensorloupe.storage.interruption import check_interruption
from tensorloupe.storage.remote.links import Transient
from tensorloupe.storage.urls import scrubbed
from tensorloupe.system.errors import Unavailable

T = TypeVar("T")

CONNECTIONS = 16
CONNECT_SECONDS = 10.0
SILENCE_SECONDS = 30.0
PAUSES = (0.25, 0.5, 1.0, 2.0)
"""The seconds before each further try, at most."""

_LONGEST_PAUSE = 60.0
_POLL_SECONDS = 0.05
_THREAD = "tensorloupe-remote"


def submit(request: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    _queue().put((future, request))
    return future


def result(future: Future[T]) -> T:
    while not future.done():
        check_interruption()
        with suppress(TimeoutError):
            future.exception(_POLL_SECONDS)
    return future.result()


def call(request: Callable[[], T]) -> T:
    return result(submit(request))


@cache
def _queue() -> SimpleQueue[tuple[Future[Any], Callable[[], Any]]]:
    """Unlike an executor's threads, these do not keep a process from ending."""
    queue: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()

    def serve() -> None:
        while True:
            _settle(*queue.get())

    for _ in range(CONNECTIONS):
        threading.Thread(target=serve, name=_THREAD, daemon=True).start()
    return queue


def _settle(future: Future[T], request: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(_retried(request))
        except Exception as error:
            future.set_exception(error)


def _retried(request: Callable[[], T]) -> T:
    pauses = iter(PAUSES)
    while True:
        try:
            return request()
        except Transient as error:
            if (pause := next(pauses, None)) is None or error.wait > _LONGEST_PAUSE:
                raise Unavailable(str(error)) from None
            sleep(max(pause * random.uniform(0.5, 1), error.wait))


def _without_secrets(record: logging.LogRecord) -> bool:
    if record.threadName == _THREAD:
        record.msg, record.args = scrubbed(record.getMessage()), None
    return True


# These log the URL of each request, or of a redirect.
for _logger in ("httpx2", "httpcore2.http11", "huggingface_hub.utils._http"):
    logging.getLogger(_logger).addFilter(_without_secrets)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_queue.cache_clear)
