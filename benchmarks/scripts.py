"""The scripts that people write. As a program: statistics of one file, or the diff of two."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

Figures = dict[str, dict[str, float]]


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


if __name__ == "__main__":
    paths = [Path(argument) for argument in sys.argv[1:]]
    print(json.dumps(stats_script(*paths) if len(paths) == 1 else diff_script(*paths)))
