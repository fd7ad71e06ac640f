"""What watching costs a transformer's training, beside what people use instead.

`python -m benchmarks.overhead cuda` measures a model of GPT-2's size on a GPU.
"""

import copy
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.tensorboard import SummaryWriter

import tensorloupe
from benchmarks.table import HEADER, Row, milliseconds
from tensorloupe.engine.pool import thread_count

_WARM_UP, _TURNS, _PEER_TURNS = 4, 160, 10
_LEAST_STEP = 0.1

# What the window asks for: new rows, and the chosen tensor twice a second. It runs half of the
# time, and sleeps by the clock, so here that is once a second.
_VIEWER = """
import sys, time
from tensorloupe.api.feeds import feed_of
from tensorloupe.engine.job import Job
from tensorloupe.live.wire.snapshots import snapshot_of
from tensorloupe.live.wire.sources import connect
feed, client = feed_of(sys.argv[1:]), connect(sys.argv[1])
while True:
    feed.measure(Job())
    snapshot_of(client).entry("blocks.1.up.weight").array.values()
    print(flush=True)
    time.sleep(1)
"""


class _Size(NamedTuple):
    layers: int
    width: int
    vocabulary: int
    batch: int
    length: int


_SIZES = {"cpu": _Size(4, 384, 2048, 2, 256), "cuda": _Size(12, 768, 50304, 32, 1024)}


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.out, self.norm2 = nn.Linear(width, width), nn.LayerNorm(width)
        self.up, self.gelu = nn.Linear(width, 4 * width), nn.GELU()
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.qkv(self.norm1(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(self.gelu(self.up(self.norm2(x))))


class _Transformer(nn.Module):
    def __init__(self, size: _Size) -> None:
        super().__init__()
        self.embed = nn.Embedding(size.vocabulary, size.width)
        self.places = nn.Parameter(0.02 * torch.randn(size.length, size.width))
        self.blocks = nn.Sequential(*(_Block(size.width) for _ in range(size.layers)))
        self.norm = nn.LayerNorm(size.width)
        self.head = nn.Linear(size.width, size.vocabulary, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.norm(self.blocks(self.embed(tokens) + self.places)))


class _Training:
    def __init__(self, device: str) -> None:
        torch.manual_seed(0)
        self.device, self.size = device, _SIZES[device]
        self.model = _Transformer(self.size).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4)

    def twin(self) -> "_Training":
        """Other modules over the same memory, whose layout alone can move a step's time."""
        twin, parameters = copy.copy(self), list(self.model.parameters())
        twin.model = copy.deepcopy(self.model, {id(each): each for each in parameters})
        twin.optimizer = torch.optim.AdamW(parameters, 1e-4)
        twin.optimizer.state = self.optimizer.state
        return twin

    def step(self) -> float:
        size = self.size
        tokens = torch.randint(size.vocabulary, (size.batch, size.length + 1), device=self.device)
        with torch.autocast(self.device, torch.bfloat16, enabled=self.device == "cuda"):
            logits = self.model(tokens[:, :-1])
            loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()


def rows(device: str = "cpu") -> Iterator[Row]:
    torch.set_num_threads(thread_count())
    training, job = _Training(device), "A training step"
    plain = training.twin().step
    # The budget's clock also runs through the unwatched steps, which are half of all.
    config = tensorloupe.InspectorConfig(time_budget=tensorloupe.InspectorConfig().time_budget / 2)
    with TemporaryDirectory() as folder:
        record = f"{folder}/run.loupe"
        with tensorloupe.watch(
            training.model, training.optimizer, record=record, config=config
        ) as inspector:
            yield _row(f"{job}, watched and recorded", _times(training.step, plain), 0.03)
            with _viewer(f"live:{inspector.name}") as following:
                times = _times(training.step, plain, during=following)
            yield _row(f"{job}, with a viewer following", times, 0.05)
            if inspector.alerts() or inspector._trouble.sentences:
                raise SystemExit("The probe did not watch every step.")

        with SummaryWriter(folder) as writer:

            def with_histograms() -> None:
                training.step()
                for name, parameter in training.model.named_parameters():
                    writer.add_histogram(name, parameter)

            times = _times(with_histograms, plain, turns=_PEER_TURNS)
        yield _row(f"{job}, with TensorBoard's `add_histogram` instead", times)
    anomalies = partial(torch.autograd.set_detect_anomaly, True)
    times = _times(training.step, plain, during=anomalies, turns=_PEER_TURNS)
    yield _row(f"{job}, with `detect_anomaly` instead", times)


def _times(
    step: Callable[[], object],
    plain: Callable[[], object],
    during: Callable[[], AbstractContextManager[Any]] = nullcontext,
    turns: int = _TURNS,
) -> np.ndarray:
    """Seconds by turn and rival. A turn is one step of each, so the machine's drift cancels."""
    rivals, times = [(step, during), (plain, nullcontext)], np.zeros((_WARM_UP + turns, 2))
    for turn, row in enumerate(times):
        for which in (0, 1) if turn % 2 else (1, 0):
            work, context = rivals[which]
            with context():
                start = time.perf_counter()
                work()
                row[which] = time.perf_counter() - start
    return times[_WARM_UP:]


@contextmanager
def _viewer(source: str) -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """It is stopped through the unwatched steps, which it would slow down too."""

    @contextmanager
    def following() -> Iterator[None]:
        process.send_signal(signal.SIGCONT)
        yield
        process.send_signal(signal.SIGSTOP)

    command = [sys.executable, "-c", _VIEWER, source]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            process.stdout.readline()
            yield following
            if process.poll() is not None:
                raise SystemExit("The viewer did not follow to the end.")
        finally:
            process.kill()


def _row(job: str, times: np.ndarray, most: float | None = None) -> Row:
    """By the means, since only some steps are sampled."""
    ours, plain = times.mean(0)
    error = np.diff(times).std(ddof=1) / len(times) ** 0.5 / plain
    ratio = f"{ours / plain - 1:+.1%} ± {error:.1%}"
    cells = milliseconds(ours), f"unwatched: {milliseconds(plain)}", ratio
    if most is None:
        return Row(job, *cells, "", None)
    target = f"at most {most:+.0%}, on {milliseconds(_LEAST_STEP)} or more"
    return Row(job, *cells, target, bool(ours <= (1 + most) * plain))


if __name__ == "__main__":
    print(HEADER, *rows(*sys.argv[1:]), sep="\n")
