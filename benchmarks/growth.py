"""How time grows with the number of tensors.

Each job runs in a process of its own: beside torch's objects, full garbage collections are dear,
and so rare that only the larger job meets any. One run of the larger takes turns with ten of the
smaller, so that both meet as much of the machine's noise, and the best of three rounds counts.
"""

import json
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import save_file

import tensorloupe
from benchmarks.processes import apart
from benchmarks.table import Row, slower
from benchmarks.timing import best_times

_TIMES = 10


def rows() -> Iterator[Row]:
    yield _row("Statistics, {:,} small tensors", time_stats, 10_000, (16, 16))
    yield _row("Diff, {:,} small tensors", time_diff, 10_000, (16, 16), _tuned)
    job = "Diff, {:,} tensors of one shape, scrambled and transposed"
    yield _row(job, time_pairing, 1_000, (48, 32), _scrambled)
    yield _row("Diff, {:,} unrelated tensors of one shape", time_diff, 600, (48, 32), _unrelated)


def _row(job: str, timer: Callable, few: int, shape: tuple[int, int], *variants: Callable) -> Row:
    paths = []
    with TemporaryDirectory() as folder:
        for count in (few, _TIMES * few):
            values = np.random.default_rng(0).standard_normal((count, *shape), np.float32)
            tensors = {f"layers.{n}.weight": tensor for n, tensor in enumerate(values)}
            for model in (tensors, *(variant(tensors) for variant in variants)):
                paths.append(Path(folder, f"{len(paths)}.safetensors"))
                save_file(model, paths[-1])
        small, large = json.loads(apart(timer, *paths).output)
    return slower(job.format(_TIMES * few), large, f"{few:,} tensors", small, at_most=12)


def _tuned(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    noise = np.random.default_rng(1)
    return {n: t + noise.standard_normal(t.shape, np.float32) / 100 for n, t in tensors.items()}


def _unrelated(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    noise = np.random.default_rng(1)
    return {name: noise.standard_normal(t.shape, np.float32) for name, t in tensors.items()}


def _scrambled(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    names = random.Random(0)
    return {f"x{names.getrandbits(64):x}x": tensor.T.copy() for tensor in tensors.values()}


def time_stats(small: str, large: str) -> tuple[float, float]:
    return _times(lambda path: tensorloupe.scan(path).to_dict(), [small], [large])


def time_diff(*paths: str) -> tuple[float, float]:
    return _times(partial(_compare, "different"), paths[:2], paths[2:])


def time_pairing(*paths: str) -> tuple[float, float]:
    return _times(partial(_compare, "equivalent"), paths[:2], paths[2:])


def _compare(verdict: str, a: str, b: str) -> None:
    if tensorloupe.compare(a, b).to_dict()["verdict"] != verdict:
        raise SystemExit(f"{a} and {b} were not found {verdict}.")


def _times(job: Callable, small: Sequence[str], large: Sequence[str]) -> tuple[float, float]:
    def several() -> None:
        for _ in range(_TIMES):
            job(*small)

    ten, one = best_times(several, partial(job, *large), rounds=3)
    return ten / _TIMES, one
