"""Whatever is wrong with a cluster ends the command with one sentence, and exit status 2."""

import os
import signal
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from tensorloupe.engine.cluster import link
from tensorloupe.engine.cluster.runner import Cluster
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_fold
from tensorloupe.formats.local import open_path
from tensorloupe.measure.statistics.summary import SummaryFold
from tensorloupe.system.errors import SourceChanged
from tests.clusters import Dask, dead_address, until


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    started = Dask(tmp_path_factory.mktemp("dask"), workers=1)
    yield started
    started.close()


@pytest.fixture
def refusal(cli, model):
    def sentence(address, *arguments):
        status, out, err = cli(*(arguments or ("stats", model)), "--scheduler", address)
        assert (status, out, err.count("\n")) == (2, "", 1), err
        return err

    return sentence


@contextmanager
def on_workers(dask, module, name, value):
    """Replaces an attribute of a module in the workers' processes."""

    def begin(dask_worker):
        from unittest.mock import patch

        dask_worker.patcher = patch(f"{module}.{name}", value)
        dask_worker.patcher.start()

    dask.client.run(begin)
    try:
        yield
    finally:
        dask.client.run(lambda dask_worker: dask_worker.patcher.stop())


@contextmanager
def once_work_is_sent(monkeypatch, action):
    original, pending = link.Link.measure, [action]

    def measure(self, payload):
        while pending:
            pending.pop()()
        return original(self, payload)

    monkeypatch.setattr(link.Link, "measure", measure)
    yield
    assert not pending


def test_the_missing_extra_is_named_with_its_install_command(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with dead_address() as address:
        assert 'pip install "distributed>=' in refusal(address)


@pytest.mark.parametrize("address", ["", "tcp://127.0.0.1", "tcp://127.0.0.1:port", "tcp://:1"])
def test_what_is_no_address_is_refused(refusal, address):
    assert "is not a scheduler's address" in refusal(address)


def test_an_address_without_a_scheduler_is_named(refusal, monkeypatch):
    monkeypatch.setattr(link, "CONNECT_SECONDS", 0.2)
    with dead_address() as address:
        assert f"No Dask scheduler answers at {address}" in refusal(address)


def test_a_workers_address_is_not_a_schedulers(refusal, dask):
    (worker,) = dask.workers
    assert f"{worker} cannot be used as a Dask scheduler (it is a Dask worker)." in refusal(worker)


def test_a_worker_without_tensorloupe_is_named(refusal, dask):
    def hide(hidden):
        import sys

        name = "tensorloupe.system.release"
        sys.modules.update({name: None}) if hidden else sys.modules.pop(name)

    dask.client.run(hide, True)
    try:
        sentence = refusal(dask.address)
    finally:
        dask.client.run(hide, False)
    assert f"{next(iter(dask.workers))} does not have tensorloupe" in sentence


def test_a_worker_with_another_version_is_named(refusal, dask):
    with on_workers(dask, "tensorloupe.system.release", "release", lambda: "0.0.1"):
        assert "has tensorloupe 0.0.1, but this is" in refusal(dask.address)


@pytest.mark.skipif(sys.platform != "linux", reason="/proc/self gives each process its own view")
@pytest.mark.parametrize("command", ["stats", "history"])
def test_a_worker_that_has_no_such_file_or_another_is_named(
    refusal, dask, save, weights, tmp_path, monkeypatch, command
):
    mine = save(weights, "step-1")
    monkeypatch.chdir(tmp_path)
    seen, theirs = f"/proc/self/cwd/{mine.name}", dask.folder / mine.name
    save(weights, "step-2")
    source = seen if command == "stats" else "/proc/self/cwd"
    assert f"cannot see {seen}." in refusal(dask.address, command, source)

    # The size and the time are the same, as in an image that gives every file one time stamp.
    save({name: -values for name, values in weights.items()}, "other").rename(theirs)
    os.utime(theirs, ns=(0, mine.stat().st_mtime_ns))
    try:
        assert f"sees another file at {seen}:" in refusal(dask.address, command, source)
    finally:
        theirs.unlink()


def test_a_file_that_was_rewritten_is_not_blamed_on_a_worker(dask, model, monkeypatch):
    job, array = Job(), open_path(model).entries["embed"].array
    job.cluster = Cluster(dask.address)
    with (
        once_work_is_sent(monkeypatch, lambda: model.write_bytes(b"new")),
        pytest.raises(SourceChanged, match="has changed since it was opened"),
    ):
        run_fold(SummaryFold(array), job)
    job.cluster.close()


def test_a_workers_own_trouble_is_not_told_as_damage_to_the_file(refusal, dask):
    def fail(*arguments):
        from tensorloupe import Error

        raise Error("The disk has gone.")

    with on_workers(dask, "tensorloupe.engine.tasks", "_run_piece", fail):
        assert "cannot read what this machine can: The disk has gone." in refusal(dask.address)


def test_ctrl_c_ends_the_command_and_withdraws_its_tasks(spawn, dask, save):
    def hold(*arguments):
        import time

        from distributed import get_worker

        while not hasattr(get_worker(), "released"):
            time.sleep(0.01)

    path = save({"w": np.ones(9, np.float32)})
    with on_workers(dask, "tensorloupe.engine.tasks", "_run_piece", hold):
        process = spawn("stats", path, "--scheduler", dask.address)
        until(lambda: dask.tasks() or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        assert (*process.communicate(), process.returncode) == (b"", b"", 130)
        until(lambda: not dask.tasks())
        dask.client.run(lambda dask_worker: setattr(dask_worker, "released", True))


def test_losing_the_workers_and_then_the_scheduler_is_told(refusal, dask, monkeypatch):
    """It comes last, for it uses the cluster up."""
    monkeypatch.setattr(link, "EMPTY_SECONDS", 0.1)
    with once_work_is_sent(monkeypatch, lambda: dask.kill(*dask.workers)):
        assert f"{dask.address} has no workers" in refusal(dask.address)
    assert f"{dask.address} has no workers" in refusal(dask.address)

    (worker,) = dask.add_workers()

    def measure(self, payload, original=link.Link.measure):
        dask.workers[worker].send_signal(signal.SIGSTOP)
        future = original(self, payload)
        until(dask.tasks)
        dask.client.close()
        dask.scheduler.kill()
        return future

    monkeypatch.setattr(link.Link, "measure", measure)
    assert f"The scheduler at {dask.address} has stopped" in refusal(dask.address)
