import math
import threading
import time
from itertools import count, takewhile

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from tensorloupe import Error
from tensorloupe.api.spool import at_one_step, keep
from tensorloupe.engine.job import Cancelled, Job
from tensorloupe.live.process import gate as gates
from tensorloupe.live.process.gate import Busy, Gate, Hold
from tensorloupe.live.wire import client, holds, protocol
from tensorloupe.live.wire.snapshots import snapshot_of
from tensorloupe.live.wire.sources import connect
from tests.watched import until


def test_values_are_taken_between_steps_however_fast_those_come(trainer):
    trainer().train()
    steps = set()
    with connect("live:run") as viewer:
        while len(steps) < 40:
            snapshot = snapshot_of(viewer)
            values = snapshot.entry("b").array.values()
            step, last = snapshot.span()
            assert values.min() == values.max() == step == last
            steps.add(step)


def test_a_forward_spoils_only_the_reads_of_buffers():
    gate = Gate()
    gate.begin("buffers")
    assert gate.read(lambda: "weight") == ("weight", 0)
    with pytest.raises(Busy):
        gate.read(lambda: "mean", buffer=True)
    gate.end("buffers")
    assert gate.read(lambda: "mean", buffer=True) == ("mean", 0)


def test_a_slow_read_loses_its_turn_rather_than_stop_the_trainer():
    gate = Gate()

    def overtaken():
        step = threading.Thread(
            target=lambda: (gate.begin("weights"), gate.end_step(gate.step + 1))
        )
        step.start()
        step.join()

    with pytest.raises(Busy):
        gate.read(overtaken)
    assert gate.step == 2


def test_a_kept_step_is_one_step_and_training_goes_on(trainer, tmp_path):
    watched = trainer(size=600_000).train()
    until(lambda: watched.gate.step)
    step = keep("live:run", path := tmp_path / "kept.safetensors", Job())
    kept = load_file(path)
    assert list(kept) == ["a", "b", "c"]
    assert all(values.min() == values.max() == step for values in kept.values())
    until(lambda: watched.gate.step > step)


def test_a_hold_waits_for_the_end_of_the_step():
    gate, hold = Gate(), Hold(time.monotonic() + 60)
    gate.begin("buffers")
    gate.end("buffers")
    assert not gate.hold(hold)
    step = threading.Thread(target=lambda: (gate.end_step(1), gate.begin("buffers")))
    step.start()
    until(lambda: gate.is_waiting)
    assert gate.hold(hold) and (gate.step, gate.between_steps) == (1, True)
    gate.release(hold)
    step.join()


def test_viewers_that_take_turns_cannot_hold_for_ever(monkeypatch):
    monkeypatch.setattr(gates, "LONGEST_HOLD", 0.05)
    gate, hold = Gate(), Hold(math.inf, anywhere=True)
    assert gate.hold(hold)
    gate.begin("weights")
    assert not gate.prolong(hold, math.inf)


def test_a_process_that_rests_inside_a_step_can_be_kept(trainer, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "PATIENCE", 1.0)
    watched = trainer()
    watched.step()
    watched.gate.begin("buffers")
    with monkeypatch.context() as patch, pytest.raises(Error, match="stuck inside one"):
        patch.setattr(holds, "PATIENCE", 1.0)
        keep("live:run", tmp_path / "kept.safetensors", Job())
    watched.gate.end("buffers")
    assert keep("live:run", tmp_path / "kept.safetensors", Job()) == 1


def test_a_program_that_knows_no_steps_is_kept_as_it_was(started):
    inspector = started()
    inspector.inspect_tensor(np.zeros(3), "w")
    with at_one_step("live:run", Job()) as snapshot:
        inspector.inspect_tensor(np.ones(3), "w")
        assert snapshot.entry("w").array.values().tolist() == [0, 0, 0]


def test_such_a_program_is_not_kept_half_way_through_its_names(started, tmp_path):
    inspector, stop = started(), threading.Event()

    def inspect(step):
        for name in "abcdefgh":
            inspector.inspect_tensor(np.full(3, step), name)

    def loop():
        for step in takewhile(lambda _: not stop.is_set(), count(2)):
            inspect(step)

    inspect(0), inspect(1)
    thread = threading.Thread(target=loop)
    thread.start()
    try:
        for _ in range(5):
            step = keep("live:run", path := tmp_path / "kept.safetensors", Job())
            assert np.unique(list(load_file(path).values())).tolist() == [step]
    finally:
        stop.set()
        thread.join()


def test_what_cannot_be_kept_is_named(trainer, tmp_path):
    trainer(phase=np.ones(2, np.complex128))
    keep("live:run", path := tmp_path / "kept.safetensors", Job())
    with safe_open(path, "np") as file:
        assert file.metadata() == {"source": "live:run", "step": "0", "left_out": "phase"}


def test_a_killed_viewer_loses_its_hold(trainer, program, monkeypatch):
    watched, viewer = trainer().train(), program()
    viewer.run("""
        from tensorloupe.api.spool import at_one_step
        from tensorloupe.engine.job import Job
        holding = at_one_step("live:run", Job())
        array = holding.__enter__().entry("a").array
    """)
    assert watched.gate.held
    with at_one_step("live:run", Job()) as meanwhile:
        assert meanwhile.entry("a").array.values()[0] == watched.gate.step
    assert watched.gate.held
    monkeypatch.setattr(protocol, "LEASE", 0.3)
    step = watched.gate.step
    viewer.run("array.values()")
    viewer.kill()
    until(lambda: watched.gate.step > step + 1)


def test_no_viewer_holds_for_ever(trainer, monkeypatch):
    monkeypatch.setattr(gates, "LONGEST_HOLD", 0.5)
    watched = trainer().train()
    with pytest.raises(Error, match="the training went on"), at_one_step("live:run", Job()) as held:
        while True:
            assert held.entry("a").array.values()[0] == int(held.metadata["step"])
    step = watched.gate.step
    until(lambda: watched.gate.step > step)


@pytest.mark.parametrize("fault", [Cancelled, Error])
def test_a_keep_that_fails_writes_nothing_and_lets_go(trainer, tmp_path, fault):
    watched = trainer().train()
    folder = tmp_path / "kept"
    folder.mkdir()

    class Failing(Job):
        def check(self):
            if self.done:
                self.cancel() if fault is Cancelled else watched.close()
            super().check()

    with pytest.raises(fault):
        keep("live:run", folder / "kept.safetensors", Failing())
    assert not list(folder.iterdir()) and not watched.gate.held
