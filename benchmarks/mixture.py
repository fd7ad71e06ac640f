"""Mixtures of experts: of tensors so small that only their number counts, and in FP8."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

import tensorloupe
from benchmarks.processes import PYTHON, TENSORLOUPE, cost_of, peak_mebibytes, run
from benchmarks.table import Row, slower
from benchmarks.timing import best_times

_LAYERS, _EXPERTS = 59, 128
_MOST_MEBIBYTES = 300

_LOAD = """
import pathlib, sys, ml_dtypes, safetensors
for shard in pathlib.Path(sys.argv[1]).glob("*.safetensors"):
    with safetensors.safe_open(shard, "np") as file:
        for name in file.keys():
            file.get_tensor(name)
"""


def rows() -> Iterator[Row]:
    yield from _small()
    yield from _small_in_float8()
    yield from _in_float8()


def _small() -> Iterator[Row]:
    for count, is_timed in ((45_000, True), (100_000, False)):
        with TemporaryDirectory() as folder:
            base, tuned = (_write(Path(folder, str(by)), count, by) for by in (0, 0.01))
            jobs = ("stats", [base], 5), ("diff", [base, tuned], 8)
            for verb, models, most in jobs:
                command = (*TENSORLOUPE, verb, *models, "--json")
                job = f"`{verb} --json`, {count:,} small tensors"
                if is_timed:
                    load = partial(run, *PYTHON, "-c", _LOAD, base)
                    ours, theirs = best_times(partial(run, *command), load, rounds=7)
                    yield slower(job, ours, "safetensors loads one", theirs, at_most=most)
                yield _memory(job, peak_mebibytes(*command))


def _small_in_float8() -> Iterator[Row]:
    """Each weight has its scale beside it, which doubles the number of tensors."""
    with TemporaryDirectory() as folder:
        base, coded, tuned = (
            _write(Path(folder, f"{by}-{is_coded}"), 45_000, by, is_coded)
            for by, is_coded in ((0, False), (0, True), (0.2, True))
        )
        load = cost_of(*PYTHON, "-c", _LOAD, base).seconds
        for job, arguments in (
            ("`stats --json`, 45,000 small weights in FP8", ["stats", coded]),
            ("`diff --json`, the same and their source", ["diff", base, coded]),
            ("`diff --json`, the same and a fine-tune in FP8", ["diff", coded, tuned]),
        ):
            run(*TENSORLOUPE, *arguments, "--filter", "*.layers.0.*")  # Compiles the kernels.
            cost = cost_of(*TENSORLOUPE, *arguments, "--json")
            yield slower(job, cost.seconds, "safetensors loads the source", load)
            yield _memory(job, cost.mebibytes)


def _memory(job: str, peak: float) -> Row:
    target = f"under {_MOST_MEBIBYTES} MiB"
    return Row(f"{job}: memory", f"{peak:.0f} MiB", "", "", target, peak < _MOST_MEBIBYTES)


def _in_float8() -> Iterator[Row]:
    """Experts of the size of Qwen3-30B-A3B's, with a scale for each block of 128 × 128."""
    random = np.random.default_rng(0)
    start, noise = random.standard_normal((2, 6, 128, 16, 128), np.float32) / 50
    with TemporaryDirectory() as folder:
        base, tuned, coded, tuned_coded = (
            _write_experts(
                Path(folder, f"{by}-{is_coded}.safetensors"), start + by * noise, is_coded
            )
            for is_coded in (False, True)
            for by in (0, 0.1)
        )
        scan, diff = tensorloupe.scan, tensorloupe.compare
        for job, work, paths, plain in (
            ("Statistics, {} experts in FP8", scan, [coded], [base]),
            ("Diff, {} experts in bfloat16 and FP8", diff, [base, coded], [base, tuned]),
            ("Diff, {} experts in FP8 and a fine-tune", diff, [coded, tuned_coded], [base, tuned]),
        ):
            ours, theirs = best_times(partial(work, *paths), partial(work, *plain), rounds=2)
            yield slower(job.format(_EXPERTS), ours, "all in bfloat16", theirs)


def _write_experts(path: Path, blocks: np.ndarray, is_coded: bool) -> Path:
    tensors = {}
    for expert in range(_EXPERTS):
        name = f"model.layers.0.mlp.experts.{expert}.up_proj.weight"
        tensors[name] = (blocks * (1 + expert / 100)).astype(ml_dtypes.bfloat16)
        if is_coded:
            values = tensors[name].astype(np.float32)
            tensors[f"{name}_scale_inv"] = scales = np.abs(values).max((1, 3)) / 448
            tensors[name] = (values / scales[:, None, :, None]).astype(ml_dtypes.float8_e4m3fn)
        tensors[name] = tensors[name].reshape(768, 2048)
    save_file(tensors, path)
    return path


def _write(folder: Path, count: int, moved_by: float, is_coded: bool = False) -> Path:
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
                name = f"model.layers.{layer}.mlp.experts.{expert}.{role}_proj.weight"
                tensors[name] = matrix
                if is_coded:
                    scale = np.abs(matrix.astype(np.float32)).max(keepdims=True) / 448
                    tensors[f"{name}_scale_inv"] = scale
                    tensors[name] = (matrix / scale).astype(ml_dtypes.float8_e4m3fn)
        shard = f"model-{layer + 1:05}-of-{_LAYERS:05}.safetensors"
        save_file(tensors, folder / shard)
        places |= dict.fromkeys(tensors, shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder
