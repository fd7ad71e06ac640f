"""A series of traces."""

import torch

import tensorloupe


def test_the_sums_of_the_weights_are_no_part_of_it(tmp_path, history_of):
    model = torch.nn.Sequential(torch.nn.Linear(4, 3))
    for step in range(2):
        with tensorloupe.trace(model, tmp_path / f"step_{step}.trace"):
            model(torch.ones(2, 4))
    names = history_of(*sorted(tmp_path.iterdir())).names
    assert "pass0/0/output" in names
    assert not [name for name in names if name.startswith("sketches/")]
