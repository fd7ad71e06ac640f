"""Steps that are copies of others, and resumes that lost the optimizer's state."""

import numpy as np
import pytest
import torch


@pytest.fixture
def walk():
    """Six steps, each a little further from the start."""
    random = np.random.default_rng(0)
    paths = random.normal(0, 1e-3, (2, 6, 16, 8)).cumsum(1) + random.normal(0, 0.05, (2, 1, 16, 8))
    return [{f"fc{n}.weight": paths[n, at].astype("f4") for n in range(2)} for at in range(6)]


def told(history):
    return [(f.kind, f.severity, f.step, len(f.tensors)) for f in history.findings]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ([0, 1, 2, 3, 4, 5], []),
        ([0, 1, 2, 3, 4, 5, 5], []),
        ([5, 1, 5, 3, 4, 5], [("copy", "warning", 0, 2), ("copy", "warning", 2, 2)]),
        ([0, 1, 1, 3, 4, 5], [("copy", "warning", 2, 2)]),
        ([0, 1, 2, 3, 4, 5, 1], [("copy", "info", 6, 2)]),
    ],
)
def test_a_step_that_repeats_another_is_named(
    tmp_path, walk, write_step, history_of, order, expected
):
    for step, at in enumerate(order):
        write_step(step, walk[at])
    assert told(history_of(tmp_path)) == expected


def test_one_shard_of_another_step_is_named(tmp_path, walk, write_step, history_of):
    walk[1]["fc0.weight"] = walk[5]["fc0.weight"]
    for step, tensors in enumerate(walk):
        write_step(step, tensors)
    (finding,) = history_of(tmp_path).findings
    assert finding.message.startswith("fc0.weight at step 1 held the same values as step 5.")


@pytest.mark.parametrize("lost_after", [None, 10, 30])
def test_an_optimizer_that_starts_again_is_named(tmp_path, history_of, lost_after):
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(1, 51):
        optimizer.zero_grad()
        model(torch.randn(4, 8)).square().mean().backward()
        optimizer.step()
        if step % 10 == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, tmp_path / f"step_{step}.pt")
        if step == lost_after:
            optimizer = torch.optim.Adam(model.parameters())
    expected = [("reset", "warning", lost_after + 10, 2)] if lost_after else []
    assert told(history_of(tmp_path)) == expected
