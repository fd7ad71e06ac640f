"""A mixture of experts, in which the cost of each tensor is all that counts."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from benchmarks.processes import PYTHON, TENSORLOUPE, peak_mebibytes, run
from benchmarks.table import Row, slower
from benchmarks.timing import best_times

_LAYERS = 59
_MOST_MEBIBYTES = 300

_LOAD = """
import pathlib, sys, ml_dtypes, safetensors
for shard in pathlib.Path(sys.argv[1]).glob("*.safetensors"):
    with safetensors.safe_open(shard, "np") as file:
        for name in file.keys():
            file.get_tensor(name)
"""


def rows() -> Iterator[Row]:
    for count, is_timed in ((45_000, True), (100_000, False)):
        with TemporaryDirectory() as folder:
            base, tuned = (_write(Path(folder, str(by)), count, by) for by in (0, 0.01))
            jobs = ("stats", [base], 5), ("diff", [base, tuned], 8)
            for verb, models, most in jobs:
                command = (*TENSORLOUPE, verb, *models, "--json")
                job = f"`{verb} --json`, {count:,} small tensors"
                if is_timed:
                    load = partial(run, *PYTHON, "-c", _LOAD, base)
                    ours, theirs = best_times(partial(run, *command), load, rounds=2)
                    yield slower(job, ours, "safetensors loads one", theirs, at_most=most)
                peak, target = peak_mebibytes(*command), f"under {_MOST_MEBIBYTES} MiB"
                yield Row(
                    f"{job}: memory", f"{peak:.0f} MiB", "", "", target, peak < _MOST_MEBIBYTES
                )


def _write(folder: Path, count: int, moved_by: float) -> Path:
    """A shard for each layer."""
    folder.mkdir()
    places = {}
    for layer in range(_LAYERS):
        shape = (2, count // (3 * _LAYERS), 3, 32, 64)
        start, noise = np.random.default_rng(layer).standard_normal(shape, np.float32) / 50
        values = (start + moved_by * noise).astype(ml_dtypes.bfloat16)
        tensors = {}
        for expert, (gate, up, down) in enumerate(values):
            for role, matrix in (("gate", gate), ("up", up), ("down", down.T.copy())):
                tensors[f"model.layers.{layer}.mlp.experts.{expert}.{role}_proj.weight"] = matrix
        shard = f"model-{layer + 1:05}-of-{_LAYERS:05}.safetensors"
        save_file(tensors, folder / shard)
        places |= dict.fromkeys(tensors, shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder
