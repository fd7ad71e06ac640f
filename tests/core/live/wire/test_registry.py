import errno
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorloupe
from tensorloupe import Error, Inspector
from tensorloupe.live.wire.client import Ended
from tensorloupe.live.wire.registry import processes
from tensorloupe.live.wire.sources import connect

START = """
import os, sys, numpy as np, tensorloupe
inspector = tensorloupe.Inspector().start(name="run")
inspector.inspect_tensor(np.arange(3.0), "w")
"""
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here")


def names():
    return [process.name for process in processes()]


def values(source):
    with tensorloupe.open(source) as snapshot:
        return snapshot["w"].numpy().tolist()


def edit_entry(registry, **changes):
    (path,) = registry.glob("*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_process_exits_without_close_and_leaves_nothing(program, registry):
    child = program()
    child.run(START)
    (process,) = processes()
    assert (process.name, process.pid, process.state) == ("run", child.process.pid, "running")
    with tensorloupe.open("live:run") as snapshot:
        assert child.finish() == (0, "")
        assert not list(registry.iterdir())
        with pytest.raises(Error, match="The process of live:run has ended"):
            snapshot["w"].numpy()
    with pytest.raises(Error, match=r"No process named 'run' .* it has ended"):
        tensorloupe.scan("live:run")


@pytest.mark.parametrize("pid_is_reused", [False, True])
def test_a_killed_process_is_cleared_and_its_name_is_free(
    program, started, registry, pid_is_reused
):
    child = program()
    child.run(START)
    child.kill()
    if pid_is_reused:
        edit_entry(registry, pid=os.getpid())
    assert len(list(registry.iterdir())) == 2
    assert processes() == [] and not list(registry.iterdir())
    assert started().name == "run"


def test_a_viewer_does_not_take_a_new_run_for_the_old(started):
    first = started()
    with connect("live:run") as viewer:
        first.close()
        assert started().name == "run"
        with pytest.raises(Ended):
            viewer.status()


def test_another_hosts_entry_is_left_and_tells_the_way(program, started, registry):
    child = program()
    child.run(START)
    child.kill()
    edit_entry(registry, host="node7")
    assert [(p.name, p.host, p.state) for p in processes()] == [("run", "node7", "elsewhere")]
    with pytest.raises(Error, match=r"started on node7.*'tensorloupe attach ssh://node7/run'"):
        tensorloupe.open("live:run")
    started().inspect_tensor(np.ones(1), "w")
    assert names() == ["run", "run"] and values("live:run") == [1]


def test_entries_that_cannot_be_understood_are_left(started, registry):
    started()
    (own,) = registry.glob("*.json")
    entry = json.loads(own.read_text())
    odd = ["", "[1]", json.dumps(entry | {"name": 2}), json.dumps(entry | {"port": 10**6})]
    for number, text in enumerate(odd):
        (registry / f"{number}.json").write_text(text)
    assert names() == ["run"] and len(list(registry.iterdir())) == 2 + len(odd)


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="Nothing suspends a process here")
def test_a_suspended_process_is_kept(program):
    child = program()
    child.run(START)
    child.process.send_signal(signal.SIGSTOP)
    os.waitpid(child.process.pid, os.WUNTRACED)
    assert [process.state for process in processes()] == ["silent"]
    child.process.send_signal(signal.SIGCONT)
    assert values("live:run") == [0, 1, 2]


def test_runs_of_one_name_each_get_their_own(started):
    with ThreadPoolExecutor(4) as pool:
        inspectors = list(pool.map(started, ["run"] * 4))
    assert sorted(names()) == ["run", "run-2", "run-3", "run-4"]
    for number, inspector in enumerate(inspectors):
        inspector.inspect_tensor(np.array([number]), "w")
        assert values(f"live:{inspector.name}") == [number]


def test_each_rank_has_an_entry(started, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in 1, 0:
        monkeypatch.setenv("RANK", str(rank))
        started().inspect_tensor(np.array([rank]), "w")
    assert {process.name: process.rank for process in processes()} == {"run": 0, "run.1": 1}
    assert [values(f"live:run{suffix}") for suffix in ("", ".0", ".1")] == [[0], [0], [1]]


@pytest.mark.parametrize(
    "name", ["exp/lr=3e-4", "../../up", "a b:c", "実験 é", "<b>*?", "CON", "gradients", "x" * 200]
)
def test_any_printable_name_will_do(started, registry, name):
    inspector = started(name)
    inspector.inspect_gradients(inspector.inspect_tensor(np.ones(1), "layer.w"), np.zeros(1))
    assert names() == [name] and len(list(registry.iterdir())) == 2
    assert values(f"live:{name}::layer") == [1]
    assert values(f"live:{name}/gradients::layer") == [0]


@pytest.mark.parametrize(
    "name", ["", "a::b", "a:", "a/", "a/gradients", "a\n", "\x1b[0m", 3, "x" * 201]
)
def test_a_name_that_no_source_could_spell_is_refused(name):
    with pytest.raises(Error, match="cannot name a process"):
        Inspector().start(name=name)
    assert not processes()


@pytest.mark.parametrize(
    ("script", "name"),
    [("jobs/train.py", "train"), ("lab/__main__.py", "lab"), ("-c", "python"), ("", "python")],
)
def test_the_default_name_is_the_scripts(started, monkeypatch, script, name):
    monkeypatch.setattr(sys, "argv", [script])
    assert started(None).name == name


def test_it_starts_once(started):
    inspector = started()
    with pytest.raises(Error, match="already started"):
        inspector.start()
    inspector.close()
    assert inspector.name is None and not processes()
    with pytest.raises(Error, match="closed"):
        inspector.start()


@pytest.mark.parametrize("fault", ["no folder", "full disk"])
def test_a_home_that_cannot_be_written_costs_one_warning(registry, monkeypatch, caplog, fault):
    def full(descriptor, mode):
        os.close(descriptor)
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "no folder":
        registry.write_text("")
    else:
        monkeypatch.setattr(os, "fdopen", full)
    with Inspector().start(name="run", record=registry / "no" / "run.loupe") as inspector:
        assert inspector.name is None
        assert inspector.tensor_info(inspector.inspect_tensor(np.ones(2), "w")).stats.mean == 1
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert not list(registry.glob("*.token"))


@forks
def test_a_forked_child_serves_and_removes_nothing(program):
    child = program()
    printed = child.run(
        START
        + """
import multiprocessing
def work():
    print(inspector.inspect_tensor(np.ones(3), "w"), flush=True)
    inspector.close()
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
if not (pid := os.fork()):
    sys.exit()
print(worker.exitcode, os.waitpid(pid, 0)[1])
"""
    )
    assert printed == ["None", "0 0"]
    assert values("live:run") == [0, 1, 2]


@forks
def test_the_end_shows_though_a_forked_worker_keeps_the_port_open(program, registry):
    child = program()
    child.run(START + "if not os.fork():\n    os.read(0, 1)\n    os._exit(0)")
    with connect("live:run") as viewer:
        viewer.status()
        child.kill()
        with pytest.raises(Ended):
            viewer.status()
    assert processes() == [] and not list(registry.iterdir())


@forks
def test_a_multiprocessing_worker_withdraws_its_entry(program, registry):
    code = """
        import multiprocessing, tensorloupe
        def work():
            print(tensorloupe.Inspector().start(name="worker").name, flush=True)
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    assert program().run(code) == ["worker"]
    assert not list(registry.iterdir())


def test_a_user_who_has_no_home_has_no_processes(monkeypatch):
    pwd = pytest.importorskip("pwd")
    for name in ("HOME", "XDG_STATE_HOME", "TENSORLOUPE_LIVE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert processes() == []
