from itertools import islice

import numpy as np
import pytest
import torch
from torch.nn import functional

from tensorloupe_app import demo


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
    losses = [step.loss for step in islice(demo.training(), demo.LATE_STEP)]
    bell = demo.targets(np.array([[30, 34]]))
    assert losses[0] == pytest.approx(np.log(demo.TOKENS), abs=0.05)
    assert np.mean(losses[-10:]) < -(bell * np.log(bell)).sum() + 0.3
    assert losses[:5] == [step.loss for step in islice(demo.training(), 5)]


def test_the_checkpoints_differ_but_for_one_block_and_hold_one_fault():
    with demo.checkpoints() as paths, np.load(paths[0]) as a, np.load(paths[1]) as b:
        same = {name for name in a if np.array_equal(a[name], b[name])}
        assert same == {name for name in a if name.startswith("blocks.2.")} != set()
        assert all(np.isfinite(w).all() for w in a.values())
        nans = {name: np.isnan(w).sum() for name, w in b.items() if np.isnan(w).any()}
        assert nans == {"blocks.5.mlp.down.weight": 3}
    assert not paths[0].parent.exists()
