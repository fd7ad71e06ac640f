"""A diff in which every name is scrambled and every matrix transposed, against the plain one."""

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import load_file, save_file

import tensorloupe
from benchmarks.models import SMOL
from benchmarks.processes import TENSORLOUPE, peak_mebibytes, run
from benchmarks.table import Row, slower
from benchmarks.timing import best_times


def same_model(a: Path, b: Path) -> None:
    if tensorloupe.compare(a, b).to_dict()["verdict"] == "different":
        raise SystemExit(f"{b} was not recognised as {a}.")


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        model, tensors = SMOL.path(), load_file(SMOL.path())
        copy, scrambled = Path(folder, "copy"), _scrambled(tensors, Path(folder, "scrambled"))
        save_file(tensors, copy)
        ours, plain = best_times(*(partial(same_model, model, b) for b in (scrambled, copy)))
        job = f"Diff, {SMOL.label} scrambled and transposed"
        yield slower(job, ours, "plain diff", plain, at_most=5)
        run(*TENSORLOUPE, "diff", model, scrambled)
        peak = peak_mebibytes(*TENSORLOUPE, "diff", model, scrambled)
        yield Row(f"{job}: memory", f"{peak:.0f} MiB", "", "", "under 300 MiB", peak < 300)


def _scrambled(tensors: dict[str, torch.Tensor], path: Path) -> Path:
    names = random.Random(0)
    turned = (t.T.contiguous() if t.ndim == 2 else t for t in tensors.values())
    save_file({f"x{names.getrandbits(64):x}x": tensor for tensor in turned}, path)
    return path
