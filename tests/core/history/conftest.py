import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorloupe.api.sources import open_source
from tensorloupe.engine.job import Job
from tensorloupe.history.run import Run


@pytest.fixture
def history_of():
    def measure(*sources, filters=()):
        return Run([str(source) for source in sources], open_source, filters).measure(Job())

    return measure


@pytest.fixture
def weights_at():
    """A healthy run: small random moves from a fixed start."""

    def weights(step):
        start, moves = np.random.default_rng(0), np.random.default_rng(step + 1)
        shapes = {f"layers.{n}.{part}.weight": (16, 8) for n in range(3) for part in "qkv"}
        return {
            name: (start.normal(0, 0.05, shape) + moves.normal(0, 1e-3, shape)).astype(np.float32)
            for name, shape in shapes.items()
        }

    return weights


@pytest.fixture
def write_step(tmp_path, weights_at):
    def write(step, tensors=None):
        path = tmp_path / f"step_{step}.safetensors"
        save_file(weights_at(step) if tensors is None else tensors, path)
        return path

    return write
