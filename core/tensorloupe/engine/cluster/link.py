"""The connection to a Dask scheduler, on a thread of its own, and its failures as sentences.

Every call gives a `Future` at once, so that whoever waits for it can also be cancelled.
"""

import asyncio
import logging
import sys
import threading
import time
import warnings
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

from tensorloupe.system.errors import ClusterFailed
from tensorloupe.system.extras import needs_extra
from tensorloupe.system.release import release
from tensorloupe.tensor.text import printable

_T = TypeVar("_T")

CONNECT_SECONDS = 5.0
EMPTY_SECONDS = 10.0
"""For which a cluster may have no workers. A nanny takes a few to restart one."""
SILENT_SECONDS = 60.0
_CENSUS_SECONDS = 0.5


class Reply(NamedTuple):
    worker: str
    data: bytes


class Link:
    """Good for one connection: once `failure` is set, make another."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.workers = self.threads = 0
        self.failure: ClusterFailed | None = None
        self._client: Any = None
        self._watcher: asyncio.Task[None] | None = None
        self.ready = _start(self._connect())

    def measure(self, payload: bytes) -> "Future[Reply]":
        """Cancelling the future withdraws the task."""
        return _start(self._measure(payload))

    def close(self) -> "Future[None]":
        self.ready.cancel()
        return _start(self._end(ClusterFailed(f"The connection to {self.address} was closed.")))

    async def _connect(self) -> None:
        try:
            await self._open()
            await self._wait_for_workers()
            await self._inspect_workers()
        except (ClusterFailed, OSError) as error:
            await self._end(error if isinstance(error, ClusterFailed) else self._lost())
        else:
            self._watcher = asyncio.create_task(self._watch())

    async def _open(self) -> None:
        try:
            import distributed
        except ImportError:
            raise ClusterFailed(f"A cluster {needs_extra('cluster')}") from None
        # Dask tells of the same failures with tracebacks, and of versions that do not matter.
        for name in ("distributed", "distributed.client", "tornado.application"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", category=distributed.versions.VersionMismatchWarning)
        try:
            scheme, location = distributed.comm.parse_address(self.address)
            if not all(distributed.comm.get_address_host_port(f"{scheme}://{location}")):
                raise ValueError
        except (ValueError, NotImplementedError):
            raise ClusterFailed(
                f"{self.address!r} is not a scheduler's address, such as tcp://host:8786."
            ) from None
        # How a client fails at a worker's address differs between Dask's versions.
        kind = asyncio.create_task(_kind_at(self.address))
        try:
            self._client = distributed.Client(
                self.address,
                timeout=CONNECT_SECONDS,
                asynchronous=True,
                set_as_default=False,
                name="tensorloupe",
            )
            await asyncio.wait_for(self._client, 2 * CONNECT_SECONDS)
        except Exception as error:
            raise self._refusal(error, await kind) from None
        finally:
            kind.cancel()

    def _refusal(self, error: Exception, kind: str | None) -> ClusterFailed:
        if kind and kind != "Scheduler":
            cause = f"it is a Dask {printable(kind.lower())}"
        elif isinstance(error, OSError):
            return ClusterFailed(
                f"No Dask scheduler answers at {self.address}; `dask scheduler` starts one."
            )
        else:  # Such as TLS without certificates.
            cause = _cause(error)
        return ClusterFailed(f"{self.address} cannot be used as a Dask scheduler ({cause}).")

    async def _wait_for_workers(self) -> None:
        due = time.monotonic() + EMPTY_SECONDS
        while not await self._count_workers():
            if time.monotonic() > due:
                raise ClusterFailed(
                    f"The scheduler at {self.address} has no workers; "
                    f"`dask worker {self.address}` starts one."
                )
            await asyncio.sleep(_CENSUS_SECONDS)

    async def _count_workers(self) -> int:
        if self._client.status != "running":
            raise self._lost()
        threads = await asyncio.wait_for(self._client.nthreads(), SILENT_SECONDS)
        self.workers, self.threads = len(threads), sum(threads.values())
        return self.workers

    async def _inspect_workers(self) -> None:
        """Each task checks its worker too, for those that join later."""
        versions = await self._client.get_versions()
        mine = f"{sys.version_info.major}.{sys.version_info.minor}"
        others = {f"The worker at {at}": about for at, about in versions["workers"].items()}
        for who, about in ({"The scheduler": versions["scheduler"]} | others).items():
            if not (python := about["host"]["python"]).startswith(f"{mine}."):
                raise ClusterFailed(f"{who} runs Python {python}, but this is Python {mine}.")
        replies = await self._client.run(_entrance(), release(), None, on_error="ignore")
        for worker, (_, trouble, _) in sorted(replies.items()):
            if trouble:
                raise ClusterFailed(f"The worker at {worker} {printable(trouble)}")

    async def _watch(self) -> None:
        try:
            while True:
                await asyncio.sleep(_CENSUS_SECONDS)
                await self._wait_for_workers()
        except Exception as error:
            await self._end(error if isinstance(error, ClusterFailed) else self._lost())

    async def _measure(self, payload: bytes) -> Reply:
        from distributed import KilledWorker

        task = None
        try:
            key = f"tensorloupe-{uuid4().hex}"
            task = self._client.submit(_entrance(), release(), payload, key=key)
            worker, trouble, data = await task
        except KilledWorker as error:
            raise ClusterFailed(
                f"{error.allowed_failures + 1} workers died on the same task, the last at "
                f"{error.last_worker.address}; their logs should tell why."
            ) from None
        except Exception as error:
            if self.failure or self._client.status != "running":
                raise self.failure or self._lost() from None
            raise ClusterFailed(
                f"The cluster at {self.address} failed ({_cause(error)})."
            ) from None
        finally:
            if task is not None:
                task.release()
        if trouble:
            raise ClusterFailed(f"The worker at {worker} {printable(trouble)}")
        return Reply(worker, data)

    async def _end(self, failure: ClusterFailed) -> None:
        self.failure = self.failure or failure
        if self._watcher not in (None, asyncio.current_task()):
            self._watcher.cancel()
        with suppress(Exception):
            await self._client.close(timeout=1)

    def _lost(self) -> ClusterFailed:
        return ClusterFailed(f"The scheduler at {self.address} has stopped, or cannot be reached.")


async def _kind_at(address: str) -> str | None:
    """What a Dask server there calls itself, such as Worker. None if none says."""
    import distributed

    with suppress(Exception):  # The client meets the same trouble, and that is told.
        security = distributed.Security().get_connection_args("client")
        async with distributed.rpc(
            address, connection_args=security, timeout=CONNECT_SECONDS
        ) as to:
            return str((await asyncio.wait_for(to.identity(), 2 * CONNECT_SECONDS))["type"])
    return None


def _entrance() -> Callable[[str, bytes | None], tuple[str, str, bytes]]:
    """A nested function is pickled whole, so that it runs where tensorloupe is missing too."""

    def enter(wanted: str, payload: bytes | None) -> tuple[str, str, bytes]:
        from distributed import get_worker

        worker = get_worker().address if payload else ""
        try:
            from tensorloupe.system.release import release
        except ImportError:
            return worker, "does not have tensorloupe; install the same wheel or commit there.", b""
        if release() != wanted:
            return worker, f"has tensorloupe {release()}, but this is {wanted}.", b""
        if payload is None:
            return worker, "", b""
        from tensorloupe.engine.parcels import measure
        from tensorloupe.system.errors import ClusterFailed, Error

        try:
            return worker, "", measure(payload)
        except ClusterFailed as error:
            return worker, str(error), b""
        except Error as error:
            return worker, f"cannot read what this machine can: {error}", b""
        except Exception as error:
            return worker, f"failed ({type(error).__name__}: {str(error).rstrip('.')}).", b""

    return enter


def _cause(error: Exception) -> str:
    return printable(f"{type(error).__name__}: {error}".rstrip(".: ")[:300])


def _start(work: Coroutine[object, object, _T]) -> "Future[_T]":
    return asyncio.run_coroutine_threadsafe(work, _loop())


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.SelectorEventLoop()  # Dask's sockets need this kind, on Windows too.
    threading.Thread(target=loop.run_forever, name="cluster", daemon=True).start()
    return loop
