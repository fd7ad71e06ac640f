"""How often the host would wait for an accelerator, counted on that path with a CPU's tensors."""

import math
import sys

import pytest
import torch

from tensorloupe.live.probe import tensors
from tests.core.live.probe.training import Training, first_sentence, only_alert

WAITING = "item tolist cpu nonzero __bool__ __float__ __int__ __index__ __array__"


@pytest.fixture
def waits(monkeypatch):
    """The probe's calls of what would wait."""
    calls = []

    def counted(name, method):
        def call(*args, **kwargs):
            if sys._getframe(1).f_globals["__name__"].startswith("tensorloupe"):
                calls.append(name)
            return method(*args, **kwargs)

        return call

    monkeypatch.setattr(tensors, "is_immediate", lambda _: False)
    for name in WAITING.split():
        monkeypatch.setattr(torch.Tensor, name, counted(name, getattr(torch.Tensor, name)))
    return calls


@pytest.mark.parametrize("micro_batches", [1, 4])
def test_a_step_waits_once_however_many_passes_it_has(watch, waits, micro_batches):
    training = Training(micro_batches=micro_batches, clip=True)
    watch(training.model, training.optimizer)
    training.steps(2)
    waits.clear()
    training.steps(5)
    assert waits == ["tolist"] * 5


def test_a_measured_step_brings_samples_of_all_types_over_in_one_transfer(watch, waits):
    training = Training()
    watch(training.model, training.optimizer, sample_limit=64)
    with torch.autocast("cpu", torch.bfloat16):
        training.step()
    assert waits == ["tolist", "tolist", "cpu"]


@pytest.mark.parametrize("micro_batches", [3, 2], ids=["as before", "a shorter step"])
def test_a_fault_in_a_pass_that_did_not_wait_is_told_before_the_update(watch, waits, micro_batches):
    training = Training(micro_batches=3)
    inspector = watch(training.model, training.optimizer)
    training.steps(2)
    training.micro_batches = micro_batches
    gate, planted = training.model.blocks[1].gate, iter([math.nan, None, None])
    gate.register_forward_pre_hook(lambda *_: setattr(gate, "planted", next(planted)))
    told = []
    training.optimizer.register_step_pre_hook(lambda *_: told.extend(inspector.alerts()))
    training.step()
    assert told == [alert := only_alert(inspector)]
    expected = "blocks.1.gate produced the first NaN, in the forward pass of step 2"
    assert first_sentence(alert) == expected
