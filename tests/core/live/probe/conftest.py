import logging

import pytest
import torch

import tensorloupe
from tensorloupe.live.probe import tensors, trail

CUDA = ["cuda"] if torch.cuda.is_available() else []


@pytest.fixture(params=["cpu", *CUDA])
def device(request):
    return request.param


@pytest.fixture(params=["cpu", "cpu with queued checks", *CUDA])
def place(request, monkeypatch):
    """A device. The second takes an accelerator's path on any machine."""
    if "queued" in request.param:
        monkeypatch.setattr(trail.tensors, "is_immediate", lambda _: False)
        assert not tensors.is_immediate(torch.ones(1))
    return request.param.split()[0]


@pytest.fixture
def watch(caplog):
    """By default only the first step is measured. The probe must not have given up by the end."""
    inspectors = []

    def watch(model, optimizer=None, *, time_budget=0.0, record=None, step=None, **settings):
        config = tensorloupe.InspectorConfig(time_budget=time_budget, **settings)
        inspectors.append(
            tensorloupe.watch(model, optimizer, name="run", record=record, step=step, config=config)
        )
        return inspectors[-1]

    yield watch
    for inspector in inspectors:
        inspector.close()
    records = caplog.get_records("call") + caplog.records
    warnings = [r.getMessage() for r in records if r.levelno >= logging.WARNING]
    faults = [f"tensorloupe: {alert.message}" for each in inspectors for alert in each.alerts()]
    assert not {*warnings} - {*faults}


@pytest.fixture(autouse=True)
def one_thread():
    """These models are tiny, and waiting for a second thread takes longer than they do."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
