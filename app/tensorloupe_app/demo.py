"""The demo's run: a small residual network that really trains, in numpy.

It is given two tokens and learns to name the one halfway between them. To do so it must discover
that the tokens lie on a line, which shows as smooth bands in the embedding and the head.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorloupe.tensor.dtypes import Array

Weights: TypeAlias = dict[str, Array]

TOKENS, WIDTH, HIDDEN, BLOCKS = 64, 48, 96, 8
SAVE_EVERY, LAST_STEP = 20, 300
FROZEN = "blocks.2."
"""It is left out of the optimizer."""
FAULTY, FAULT_FROM = "blocks.5.mlp.down.weight", 200
"""From that step on, its weight decay has the wrong sign and grows, until the network overflows."""
FOLDER_PREFIX = "tensorloupe-demo-"

_BATCH = 48
_LEARNING_RATE = 2e-3
_BETAS = 0.9, 0.99
_NORM_EPSILON = 1e-5
_FAULT_PACE = 40


class Step(NamedTuple):
    loss: float
    weights: Weights
    """After the step. The next step changes them in place."""
    gradients: Weights
    outputs: Weights
    """Of the embedding, each block, the last norm and the head."""


@contextmanager
def run_folder() -> Iterator[Path]:
    """The run's checkpoints, in a temporary folder."""
    with TemporaryDirectory(prefix=FOLDER_PREFIX) as temporary:
        folder = Path(temporary, "demo-run")
        folder.mkdir()
        with np.errstate(all="ignore"):
            for number, step in enumerate(islice(training(), LAST_STEP), 1):
                if number % SAVE_EVERY == 0:
                    np.savez(folder / f"step-{number}.npz", **step.weights)  # type: ignore[arg-type]
        yield folder


def training() -> Iterator[Step]:
    """Steps of Adam, without end and the same every time."""
    random = np.random.default_rng(0)
    start = initial_weights(random)
    # The weights are views of one vector, so that an update is a few calls and not hundreds.
    flat = np.concatenate([values.ravel() for values in start.values()])
    parts = np.split(flat, np.cumsum([values.size for values in start.values()])[:-1])
    weights = {n: part.reshape(start[n].shape) for n, part in zip(start, parts, strict=True)}
    thawed = np.concatenate([np.full(v.size, not n.startswith(FROZEN)) for n, v in start.items()])
    mean, square = np.zeros_like(flat), np.zeros_like(flat)
    for number in count(1):
        outputs: Weights = {}
        pairs = random.integers(TOKENS, size=(_BATCH, 2))
        loss, gradients = loss_and_gradients(weights, pairs, outputs)
        gradient = np.concatenate([gradients[name].ravel() for name in weights])
        mean += (1 - _BETAS[0]) * (gradient - mean)
        square += (1 - _BETAS[1]) * (gradient * gradient - square)
        rate = _LEARNING_RATE * (1 - _BETAS[1] ** number) ** 0.5 / (1 - _BETAS[0] ** number)
        update = rate * mean / (np.sqrt(square) + 1e-8)
        np.subtract(flat, update, out=flat, where=thawed)
        weights[FAULTY] *= 1 + (max(number - FAULT_FROM, 0) / _FAULT_PACE) ** 3
        yield Step(loss, weights, gradients, outputs)


def initial_weights(random: np.random.Generator) -> Weights:
    weights = {"embedding.weight": random.normal(0, 0.02, (TOKENS, WIDTH))}

    def norm(name: str) -> None:
        weights[f"{name}.weight"], weights[f"{name}.bias"] = np.ones(WIDTH), np.zeros(WIDTH)

    def linear(name: str, inputs: int, outputs: int, spread: float) -> None:
        weights[f"{name}.weight"] = random.normal(0, spread, (outputs, inputs))
        weights[f"{name}.bias"] = np.zeros(outputs)

    for block in range(BLOCKS):
        norm(f"blocks.{block}.norm")
        linear(f"blocks.{block}.mlp.up", WIDTH, HIDDEN, 0.02)
        linear(f"blocks.{block}.mlp.down", HIDDEN, WIDTH, 0.005)
    norm("norm")
    linear("head", WIDTH, TOKENS, 0.01)
    return {name: values.astype(np.float32) for name, values in weights.items()}


def targets(pairs: Array) -> Array:
    """For each pair of tokens, a bell over the tokens around their midpoint."""
    bell = np.exp(-0.5 * np.square((np.arange(TOKENS) - pairs.mean(1, keepdims=True)) / 2))
    shares: Array = bell / bell.sum(1, keepdims=True)
    return shares


def loss_and_gradients(
    weights: Weights, pairs: Array, outputs: Weights | None = None
) -> tuple[float, Weights]:
    """The mean cross-entropy over a batch of token pairs, and its gradient for every weight."""
    layers, outputs = _Layers(weights), {} if outputs is None else outputs
    x = outputs["embedding"] = weights["embedding.weight"][pairs].sum(1)
    for block in (f"blocks.{number}" for number in range(BLOCKS)):
        hidden = layers.linear(f"{block}.mlp.up", layers.norm(f"{block}.norm", x))
        x = outputs[block] = x + layers.linear(f"{block}.mlp.down", np.maximum(hidden, 0))
    outputs["norm"] = layers.norm("norm", x)
    logits = outputs["head"] = layers.linear("head", outputs["norm"])
    logits = logits - logits.max(1, keepdims=True)
    log_shares = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    wanted = targets(pairs).astype(x.dtype)

    dx = (np.exp(log_shares) - wanted) / len(pairs)
    dx = layers.norm_back("norm", layers.linear_back("head", dx))
    for block in (f"blocks.{number}" for number in reversed(range(BLOCKS))):
        active = layers.inputs[f"{block}.mlp.down"] > 0
        hidden = layers.linear_back(f"{block}.mlp.down", dx) * active
        dx = dx + layers.norm_back(f"{block}.norm", layers.linear_back(f"{block}.mlp.up", hidden))
    uses = np.eye(TOKENS, dtype=x.dtype)[pairs].sum(1)
    layers.gradients["embedding.weight"] = uses.T @ dx
    return -float((wanted * log_shares).sum()) / len(pairs), layers.gradients


class _Layers:
    """One pass: each layer keeps on the way forward what its gradient needs on the way back."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.inputs: Weights = {}
        self.gradients: Weights = {}
        self._spreads: Weights = {}

    def linear(self, name: str, x: Array) -> Array:
        self.inputs[name] = x
        y: Array = x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]
        return y

    def linear_back(self, name: str, dy: Array) -> Array:
        self.gradients[f"{name}.weight"] = dy.T @ self.inputs[name]
        self.gradients[f"{name}.bias"] = dy.sum(0)
        dx: Array = dy @ self.weights[f"{name}.weight"]
        return dx

    def norm(self, name: str, x: Array) -> Array:
        centred = x - _row_means(x)
        self._spreads[name] = np.sqrt(_row_means(centred * centred) + _NORM_EPSILON)
        unit = self.inputs[name] = centred / self._spreads[name]
        y: Array = unit * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]
        return y

    def norm_back(self, name: str, dy: Array) -> Array:
        unit = self.inputs[name]
        self.gradients[f"{name}.weight"] = (dy * unit).sum(0)
        self.gradients[f"{name}.bias"] = dy.sum(0)
        dunit = dy * self.weights[f"{name}.weight"]
        dx: Array = dunit - _row_means(dunit) - unit * _row_means(dunit * unit)
        return dx / self._spreads[name]


def _row_means(x: Array) -> Array:
    means: Array = x.sum(1, keepdims=True) / x.shape[1]
    return means
