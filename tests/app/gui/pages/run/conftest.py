import pytest

from tests.app.gui.pages.run.runs import STEPS, weights_at


@pytest.fixture
def write(save, tmp_path):
    (tmp_path / "run").mkdir()
    return lambda step, weights=None: save(
        weights or weights_at(step), f"run/checkpoint-{step}/model.safetensors"
    )


@pytest.fixture
def run(write, tmp_path):
    for step in STEPS:
        write(step)
    return tmp_path / "run"
