"""Measuring in process against a peer: that both agree, and merely reading the bytes."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from benchmarks.scripts import Figures
from tensorloupe.engine.pool import thread_count

_BUFFER_BYTES = 512 * 1024
# The scripts add up in float32, so on large tensors they agree with us only roughly.
_AGREEMENT = 0.05

torch.set_num_threads(thread_count())


def check_agreement(ours: Figures, theirs: Figures) -> None:
    """A ratio means nothing unless both sides did the same job."""
    for name in ours.keys() | theirs.keys():
        for figure, value in theirs[name].items():
            if not math.isclose(ours[name][figure], value, rel_tol=_AGREEMENT, abs_tol=1e-6):
                raise SystemExit(f"{figure} of {name} is {ours[name][figure]}, against {value}.")


def bare_read(*paths: Path) -> None:
    """Each thread reads its share of each file through one reused buffer."""
    threads = thread_count()

    def read(number: int) -> None:
        buffer = bytearray(_BUFFER_BYTES)
        for path in paths:
            share = math.ceil(path.stat().st_size / _BUFFER_BYTES / threads)
            with path.open("rb", buffering=0) as file:
                file.seek(number * share * _BUFFER_BYTES)
                for _ in range(share):
                    file.readinto(buffer)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, range(threads)))
