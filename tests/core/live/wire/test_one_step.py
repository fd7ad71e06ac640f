"""A running process gives the values of one step, and two give those of the same."""

import threading
import time
from itertools import count, takewhile

import numpy as np
import pytest
import torch

import tensorloupe
from tensorloupe import Error
from tensorloupe.api.moments import of_one_step
from tensorloupe.api.sources import opened
from tensorloupe.live.process import gate, pace
from tensorloupe.live.wire import client, holds, moments, protocol
from tests.watched import until


@pytest.fixture(params=["copied", "held"])
def _either_way(request, monkeypatch):
    if request.param == "held":
        monkeypatch.setattr(moments, "ROOM", 0)


@pytest.fixture
def looping(stack):
    def loop(step, first=0):
        stop = threading.Event()
        steps = takewhile(lambda _: not stop.is_set(), count(first))
        thread = threading.Thread(target=lambda: all(step(n) is None for n in steps))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)

    return loop


def warnings_of(result):
    findings = result.to_dict()["findings"]
    return [(f["severity"], f["message"]) for f in findings if f["kind"] == "several_steps"]


def extremes(result):
    return {tensor[key] for tensor in result.to_dict()["tensors"] for key in ("min", "max")}


def assert_identical(a, b):
    result = tensorloupe.compare(a, b)
    assert (result.verdict, warnings_of(result)) == ("identical", [])


@pytest.mark.usefixtures("_either_way")
def test_a_job_is_scanned_at_one_step_and_is_identical_to_itself(trainer):
    watched = trainer().train()
    with tensorloupe.open("live:run") as snapshot:
        for source in "live:run", snapshot, dict(snapshot):
            assert len(extremes(tensorloupe.scan(source))) == 1
            assert_identical(source, source)
    assert_identical("live:run::a", "live:run::a")
    step = watched.gate.step
    until(lambda: watched.gate.step > step)


@pytest.mark.usefixtures("_either_way")
def test_the_job_that_is_ahead_waits_for_the_other(trainer):
    ahead, behind = trainer(), trainer(name="other")
    for _ in range(200):
        ahead.step()
    ahead.train(), behind.train()
    assert_identical("live:run", "live:other")
    assert_identical("live:other", "live:run")
    behind.arrays["d"], ahead.arrays["d"] = np.zeros(3), np.ones(3)
    result = tensorloupe.compare("live:run", "live:other")
    assert (result.verdict, warnings_of(result)) == ("different", [])


def test_ranks_that_wait_for_each_other_are_brought_to_one_step(trainer, looping, stack):
    meeting = threading.Barrier(2)

    def step(rank):
        rank.gate.begin("buffers")
        try:
            meeting.wait()
        except threading.BrokenBarrierError:
            return True
        return rank.step()

    for rank in trainer(size=10), trainer(name="run.1", size=10):
        looping(lambda _, rank=rank: step(rank))
    stack.callback(meeting.abort)
    for _ in range(20):
        assert_identical("live:run", "live:run.1")


@pytest.mark.parametrize("hindrance", ["idle", "far", "late"])
def test_jobs_that_cannot_meet_say_so(trainer, monkeypatch, hindrance):
    ahead, behind = trainer(), trainer(name="other")
    ahead.gate.end_step(10**9)
    ahead.step()
    if hindrance == "late":
        monkeypatch.setattr(holds, "MEETING", 0.2)
        monkeypatch.setattr(holds, "_LEEWAY", np.inf)
    if hindrance != "idle":
        behind.train()
        until(lambda: behind.gate.step > 1)
    result = tensorloupe.compare("live:run", "live:other")
    ((severity, message),) = warnings_of(result)
    assert (result.verdict, severity) == ("undecided", "warning")
    assert "live:run is at step 1,000,000,001 and live:other at step" in message
    assert not ahead.gate.held and not behind.gate.held


def test_a_hold_that_runs_out_is_told(trainer, monkeypatch):
    monkeypatch.setattr(moments, "ROOM", 0)
    monkeypatch.setattr(gate, "LONGEST_HOLD", 0.3)
    watched = trainer()
    with opened("live:run") as moving, of_one_step([moving]) as (snapshot,):
        assert snapshot.entry("a").array.values()[0] == 0
        watched.step()
        assert snapshot.entry("b").array.values()[0] == 1
        (finding,) = snapshot.late_findings()
    assert finding.severity == "warning" and "steps 0 to 1" in finding.message


def test_a_hold_outlasts_work_that_reads_nothing(trainer, monkeypatch):
    monkeypatch.setattr(moments, "ROOM", 0)
    monkeypatch.setattr(protocol, "LEASE", 0.5)
    watched = trainer().train()
    with opened("live:run") as moving, of_one_step([moving]) as (snapshot,):
        time.sleep(0.8)
        assert snapshot.entry("a").array.values()[0] == snapshot.metadata["step"]
    assert not watched.gate.held


def test_a_small_job_does_not_wait_for_the_measuring(trainer):
    watched = trainer().train()
    with opened("live:run") as moving, of_one_step([moving]) as (snapshot,):
        until(lambda: watched.gate.step > snapshot.metadata["step"])
        assert snapshot.entry("c").array.values()[-1] == snapshot.metadata["step"]


def test_what_a_loop_changes_after_the_optimizer_belongs_to_the_step(trainer, looping):
    watched = trainer(average=np.zeros(3))

    def step(_):
        watched.step()
        time.sleep(0.02)
        watched.arrays["average"] += 1

    looping(step)
    for _ in range(5):
        assert len(extremes(tensorloupe.scan("live:run"))) == 1


def test_a_change_that_no_hook_tells_of_is_noticed(trainer, monkeypatch):
    monkeypatch.setattr(moments, "ROOM", 0)
    watched = trainer()
    with opened("live:run") as moving, of_one_step([moving]) as (snapshot,):
        watched.arrays["b"] += 1
        snapshot.entry("b").array.values()
        (finding,) = snapshot.late_findings()
    assert "are not all of step 0: b changed" in finding.message


def test_a_job_that_is_stuck_in_a_forward_pass_still_shows_its_weights(trainer, monkeypatch):
    monkeypatch.setattr(client, "PATIENCE", 0.4)
    watched = trainer()
    watched.step()
    watched.gate.begin("buffers")
    result = tensorloupe.scan("live:run")
    assert (extremes(result), warnings_of(result)) == ({1}, [])


def test_each_call_on_a_tensor_sees_one_step(trainer, monkeypatch):
    monkeypatch.setattr(protocol, "READ_BYTES", 20_000)
    trainer().train()
    with tensorloupe.open("live:run") as snapshot, tensorloupe.open("live:run") as again:
        a, b = snapshot["a"], again["b"]
        for _ in range(3):
            assert len(np.unique(a.numpy())) == len(np.unique(a.copy().numpy())) == 1
            assert a.is_uniform() and a.stats().std == 0
            assert a == b and a.close_enough(b, "exact") and a.l1(snapshot["c"]) == 0
            assert a[:5] == b[:5]
        kept = snapshot.keep_step()
    assert np.unique([tensor.numpy() for tensor in kept.values()]) == kept.metadata["step"]


def test_tensors_of_different_steps_are_not_called_different(trainer):
    trainer(same=np.ones(2)).step(), trainer(name="other", same=np.ones(2))
    with tensorloupe.open("live:run") as one, tensorloupe.open("live:other") as other:
        assert one["same"] == other["same"]
        with pytest.raises(Error, match="live:run is at step 1 and live:other at step 0"):
            one["a"].close_enough(other["a"])
        assert one["a"].copy().l1(other["a"]) == 1


def test_programs_without_torch_meet_too_and_never_wait(started, looping):
    def step(inspector, n):
        for name in "abcd":
            inspector.inspect_tensor(np.full(3, n), name)
        time.sleep(0.001)

    ahead, behind = started(), started("other")
    for n in range(30):
        step(ahead, n)
    step(behind, 0), step(behind, 1)
    looping(lambda n: step(ahead, n), 30), looping(lambda n: step(behind, n), 2)
    assert len(extremes(tensorloupe.scan("live:run"))) == 1
    for other in "live:other", "live:run":
        assert_identical("live:run", other)


def test_names_that_are_inspected_at_their_own_pace_are_one_step(started):
    inspector = started()
    for name in "once", "w", "w", "w":
        inspector.inspect_tensor(np.ones(3), name)
    assert warnings_of(tensorloupe.scan("live:run")) == []


def test_a_program_that_stopped_half_way_through_its_names_says_so(started):
    inspector = started()
    for name in "aba":
        inspector.inspect_tensor(np.ones(3), name)
    ((_, message),) = warnings_of(tensorloupe.scan("live:run"))
    assert "steps 0 to 1, since the process rests half way" in message


class Job:
    def __init__(self, name, stack):
        torch.manual_seed(0)
        self.model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8))
        self.optimizer = torch.optim.Adam(self.model.parameters())
        stack.enter_context(tensorloupe.watch(self.model, self.optimizer, name=name))

    def forward(self, n):
        return self.model(torch.randn(4, 8, generator=torch.Generator().manual_seed(n)))

    def step(self, n):
        self.optimizer.zero_grad()
        self.forward(n).pow(3).mean().backward()
        self.optimizer.step()
        time.sleep(0.002)


@pytest.mark.parametrize("part", ["", "/gradients", "/activations"])
def test_bit_identical_torch_jobs_are_identical(stack, looping, monkeypatch, part):
    # On a busy machine, a slow step must not pass for a job that rests, or that is too far behind.
    monkeypatch.setattr(pace, "IDLE_SECONDS", 600)
    monkeypatch.setattr(holds, "MEETING", 600)
    ahead, behind = Job("run", stack), Job("other", stack)
    for n in range(30):
        ahead.step(n)
    looping(ahead.step, 30), looping(behind.step)
    for _ in range(2):
        assert_identical(f"live:run{part}", f"live:other{part}")


def test_buffers_from_inside_a_step_are_not_set_against_those_from_its_end(stack, monkeypatch):
    monkeypatch.setattr(pace, "IDLE_SECONDS", 0)
    jobs = Job("run", stack), Job("other", stack)
    for job in jobs:
        job.step(0)
    jobs[1].forward(1)
    assert_identical("live:other", "live:other")
    ((_, message),) = warnings_of(tensorloupe.compare("live:run", "live:other"))
    assert "live:other is inside the next" in message


def test_more_names_than_are_tracked_keep_their_steps_and_the_rest_is_told_of():
    config = tensorloupe.InspectorConfig(max_tracked_tensors=3)
    with tensorloupe.Inspector(config).start(name="run") as inspector:
        for step in range(4):
            for name in "abcde":
                id = inspector.inspect_tensor([np.nan if name == "a" else 1.0], name)
                assert inspector.tensor_info(id).step == step
        assert [(alert.tensors, alert.step) for alert in inspector.alerts()] == [(("a",), 0)]
        (finding,) = tensorloupe.scan("live:run").to_dict()["findings"]
        assert tensorloupe.compare("live:run", "live:run").verdict == "undecided"
    assert (finding["kind"], finding["severity"]) == ("left_out", "warning")
