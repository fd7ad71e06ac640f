"""What we are measured against: the scripts that people write, and merely reading the bytes."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import load_file

from tensorloupe.engine.pool import thread_count

_BUFFER_BYTES = 512 * 1024
# The scripts add up in float32, so on large tensors they agree with us only roughly.
_AGREEMENT = 0.05

Figures = dict[str, dict[str, float]]

torch.set_num_threads(thread_count())


def stats_script(path: Path) -> Figures:
    figures = {}
    for name, tensor in load_file(path).items():
        x = tensor.float()
        figures[name] = {
            "nan_count": x.isnan().sum().item(),
            "inf_count": x.isinf().sum().item(),
            "zero_count": (x == 0).sum().item(),
            "min": x.min().item(),
            "max": x.max().item(),
            "mean": x.mean().item(),
            "std": x.std(correction=0).item(),
            "l2_norm": x.norm().item(),
        }
    return figures


def diff_script(first: Path, second: Path) -> Figures:
    a, b = load_file(first), load_file(second)
    figures = {}
    for name in a.keys() & b.keys():
        x, y = a[name].float().flatten(), b[name].float().flatten()
        gap = y - x
        figures[name] = {
            "max_abs": gap.abs().max().item(),
            "rel_l2": (gap.norm() / x.norm()).item(),
            "cosine": torch.cosine_similarity(x, y, dim=0).item(),
            "changed_count": (x != y).sum().item(),
        }
    return figures


def check_agreement(ours: Figures, theirs: Figures) -> None:
    """A ratio means nothing unless both sides did the same job."""
    for name in ours.keys() | theirs.keys():
        for figure, value in theirs[name].items():
            if not math.isclose(ours[name][figure], value, rel_tol=_AGREEMENT, abs_tol=1e-6):
                raise SystemExit(f"{figure} of {name} is {ours[name][figure]}, against {value}.")


def bare_read(path: Path) -> None:
    """Each thread reads its share of the file through one reused buffer."""
    threads = thread_count()
    share = math.ceil(path.stat().st_size / _BUFFER_BYTES / threads)

    def read(number: int) -> None:
        buffer = bytearray(_BUFFER_BYTES)
        with path.open("rb", buffering=0) as file:
            file.seek(number * share * _BUFFER_BYTES)
            for _ in range(share):
                file.readinto(buffer)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, range(threads)))
