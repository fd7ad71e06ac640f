import numpy as np
import torch

import tensorloupe


def test_a_checkpoint_in_memory_is_identical_to_its_own_file(tmp_path):
    checkpoint = {"model": {"w": torch.arange(6.0)}, "best": np.float64(0.25), "step": 3}
    torch.save(checkpoint, tmp_path / "last.pt")
    assert tensorloupe.compare(checkpoint, tmp_path / "last.pt").verdict == "identical"
    assert dict(tensorloupe.open(checkpoint).metadata) == {"best": 0.25, "step": 3}
