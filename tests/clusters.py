"""A real `dask scheduler` and its `dask worker` processes, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from unittest.mock import patch

from distributed import Client

from tensorloupe.engine import tasks
from tensorloupe.system.release import release

PATIENCE = 120
# Even with no dashboard, each serves a few pages over HTTP, by default on every interface.
_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def until(condition):
    due = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < due
        time.sleep(0.02)
    return result


@contextmanager
def dead_address():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{holder.getsockname()[1]}"


class Dask:
    def __init__(self, folder, workers=2):
        self.folder, self._started, self.workers = folder, [], {}
        self.client = None
        try:
            file = folder / "scheduler.json"
            self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
            self.address = until(lambda: _address_in(file))
            self.client = Client(self.address, set_as_default=False, timeout=PATIENCE)
            self.add_workers(workers)
        except BaseException:
            self.close()
            raise

    def add_workers(self, count=1, **environment):
        """Gives their addresses. With no nanny, a killed worker stays dead."""
        options = "--nthreads", "1", "--no-nanny", "--memory-limit", "0"
        options += "--local-directory", self.folder
        started = [
            self._start("worker", self.address, *options, **environment) for _ in range(count)
        ]
        until(lambda: len(self.client.nthreads()) == len(self.workers) + count)
        pids = {pid: address for address, pid in self.client.run(os.getpid).items()}
        new = {pids[process.pid]: process for process in started}
        self.workers |= new
        release.cache_clear()  # In step, even if a source file was saved while the tests ran.
        release(), self.client.run(release)
        return list(new)

    def kill(self, address):
        with self.workers.pop(address) as process:
            process.kill()
        until(lambda: address not in self.client.nthreads())

    def tasks(self):
        """How many the scheduler holds now."""
        return self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    def close(self):
        if self.client:
            with suppress(OSError):
                self.client.close(timeout=2)
        for process in self._started:
            with process:
                process.kill()

    def _start(self, *arguments, **environment):
        command = [sys.executable, "-m", "dask", *map(str, arguments), *_LOOPBACK]
        with (self.folder / f"{arguments[0]}-{len(self._started)}.log").open("w") as log:
            process = subprocess.Popen(
                command, cwd=self.folder, env=_direct() | environment, stdout=log, stderr=log
            )
        self._started.append(process)
        return process


def _direct():
    return {
        name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")
    }


def _address_in(file):
    with suppress(OSError, ValueError):
        return json.loads(file.read_text())["address"]
    return None


@contextmanager
def measured_here():
    """Yields the list of the pieces that this process measures meanwhile."""
    pieces, original = [], tasks._run_piece

    def noting(piece, *others):
        pieces.append(piece)
        return original(piece, *others)

    with patch.object(tasks, "_run_piece", noting):
        yield pieces
