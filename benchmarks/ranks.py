"""A model of 2 GB in eight ranks of Megatron's layout, against the same model in one file."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import tensorloupe
from benchmarks.processes import BUILD, TENSORLOUPE, cost_of, run
from benchmarks.table import Row, slower
from benchmarks.timing import best_times

_RANKS, _LAYERS, _WIDTH = 8, 20, 2048
_CUTS = {
    "self_attention.linear_qkv": ((3 * _WIDTH, _WIDTH), 0),
    "self_attention.linear_proj": ((_WIDTH, _WIDTH), 1),
    "mlp.linear_fc1": ((4 * _WIDTH, _WIDTH), 0),
    "mlp.linear_fc2": ((_WIDTH, 4 * _WIDTH), 1),
}


def write(folder: Path) -> None:
    torch.manual_seed(0)
    whole = {
        f"decoder.layers.{n}.{module}.weight": (torch.randn(shape).mul_(0.02).bfloat16(), axis)
        for n in range(_LAYERS)
        for module, (shape, axis) in _CUTS.items()
    }
    torch.save({name: values for name, (values, _) in whole.items()}, folder / "merged.pt")
    args = argparse.Namespace(tensor_model_parallel_size=_RANKS)
    for rank in range(_RANKS):
        own = {
            name: v.chunk(_RANKS, axis)[rank].contiguous().clone()
            for name, (v, axis) in whole.items()
        }
        (home := folder / "ranks" / f"mp_rank_{rank:02}").mkdir(parents=True)
        torch.save({"args": args, "model": own}, home / "model_optim_rng.pt")


def rows() -> Iterator[Row]:
    BUILD.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILD) as name:
        write(folder := Path(name))
        paths = folder / "ranks", folder / "merged.pt"
        if (
            verdict := json.loads(run(*TENSORLOUPE, "diff", *paths, "--json"))["verdict"]
        ) != "identical":
            raise SystemExit(f"The ranks and the merged file are {verdict}.")
        job = "Statistics, 2 GB in eight ranks"
        ours, merged = best_times(*(partial(run, *TENSORLOUPE, "stats", path) for path in paths))
        yield slower(f"{job}, as a command", ours, "merged file", merged, at_most=1.5)
        ours, merged = best_times(*(partial(tensorloupe.scan, path) for path in paths))
        yield slower(f"{job}, in process", ours, "merged file", merged, at_most=1.5)
        cost = cost_of(*TENSORLOUPE, "export", paths[0], folder / "out.safetensors")
        ours = f"{cost.seconds:.1f} s, {cost.mebibytes:.0f} MiB"
        yield Row(
            "Export, 2 GB in eight ranks", ours, "", "", "under 300 MiB", cost.mebibytes < 300
        )
