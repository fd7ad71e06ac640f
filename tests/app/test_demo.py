from itertools import islice

import numpy as np
import pytest
import torch
from torch.nn import functional

from tensorloupe.api.feeds import feed_of, is_recording
from tensorloupe.api.sources import open_source
from tensorloupe.engine.job import Job
from tensorloupe.history.run import Run
from tensorloupe.live.wire.registry import processes
from tensorloupe.live.wire.sources import connect
from tensorloupe.storage.source import Source
from tensorloupe_app import demo, demo_live


def torch_loss(w, pairs):
    def norm(name, x):
        return functional.layer_norm(x, x.shape[1:], w[f"{name}.weight"], w[f"{name}.bias"])

    def linear(name, x):
        return functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    x = functional.embedding(torch.from_numpy(pairs), w["embedding.weight"]).sum(1)
    for block in (f"blocks.{number}" for number in range(demo.BLOCKS)):
        hidden = linear(f"{block}.mlp.up", norm(f"{block}.norm", x))
        x = x + linear(f"{block}.mlp.down", hidden.relu())
    logits = linear("head", norm("norm", x))
    return functional.cross_entropy(logits, torch.from_numpy(demo.targets(pairs)))


def test_loss_and_gradients_are_torchs():
    random = np.random.default_rng(1)
    weights = {
        n: w + random.normal(0, 0.1, w.shape) for n, w in demo.initial_weights(random).items()
    }
    pairs = np.vstack([random.integers(demo.TOKENS, size=(15, 2)), [5, 5]])
    loss, gradients = demo.loss_and_gradients(weights, pairs)

    leaves = {name: torch.tensor(w, requires_grad=True) for name, w in weights.items()}
    expected = torch_loss(leaves, pairs)
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-12)
    for name, leaf in leaves.items():
        np.testing.assert_allclose(gradients[name], leaf.grad.numpy(), rtol=1e-8, atol=1e-12)


def test_the_loss_falls_from_chance_to_near_the_entropy_of_the_targets():
    losses = [step.loss for step in islice(demo.training(), demo.FAULT_FROM)]
    bell = demo.targets(np.array([[30, 34]]))
    assert losses[0] == pytest.approx(np.log(demo.TOKENS), abs=0.05)
    assert np.mean(losses[-10:]) < -(bell * np.log(bell)).sum() + 0.3
    assert losses[:5] == [step.loss for step in islice(demo.training(), 5)]


def test_the_run_tells_of_a_frozen_block_then_an_explosion_then_nan():
    with demo.run_folder() as folder:
        history = Run([str(folder)], open_source).measure(Job())
    assert not folder.exists()
    frozen, explosion, nan = history.findings
    assert set(frozen.tensors) == {name for name in history.names if name.startswith("blocks.2.")}
    assert (explosion.kind, explosion.step, explosion.tensors) == ("explosion", 220, (demo.FAULTY,))
    assert (nan.kind, nan.step) == ("nan", 300)


def test_the_live_trainer_shows_itself_and_ends_with_its_window():
    with demo_live.trainer() as trainer, connect(trainer.source) as client:
        history = feed_of([trainer.source]).measure(Job())
        assert {"weight", "gradient", "activation"} <= set(history.regimes)
        made_from = {link.name for link in client.relations("activations/blocks.5").made_from}
        assert made_from >= {"activations/blocks.4", demo.FAULTY}
        assert is_recording(Source.of(trainer.recording))
    assert not trainer.recording.parent.exists()
    assert trainer.source not in [process.source for process in processes()]
