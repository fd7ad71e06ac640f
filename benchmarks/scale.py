"""Statistics of a 20 GB sharded model against a 2 GB one. Needs Linux, and 22 GB under build/.

The smaller would fit in the page cache and the larger might not, so both are dropped from it
before every run, and a run counts only if the system says that it read them from the disk.
"""

import json
import os
import resource
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

import tensorloupe
from benchmarks.processes import BUILD, apart
from benchmarks.table import Row, slower

_SHARDS = 2, 20
_TENSORS_IN_A_SHARD = 30
_SIDE = 4096
# What "the same" allows for: the allocator's peak differs a little from run to run.
_MOST_GROWTH = 1.1


def rows() -> Iterator[Row]:
    BUILD.mkdir(exist_ok=True)  # The temporary folder may be in memory.
    with TemporaryDirectory(dir=BUILD) as folder:
        small, large = (_write(Path(folder, str(count)), count) for count in _SHARDS)
        apart(time_cold_scan, small)  # Compiling, which happens once, would be the peak of memory.
        before, whole, after = (apart(time_cold_scan, model) for model in (small, large, small))
        read = _time_cold_read(large)
    seconds, fewer = float(whole.output), (float(before.output) + float(after.output)) / 2
    job = "Statistics, 20 GB in 20 shards, from the disk"
    yield slower(job, seconds, "2 GB", fewer, at_most=11)
    yield slower(job, seconds, "bare read", read)
    yield Row(
        f"{job}: memory",
        f"{whole.mebibytes:.0f} MiB",
        f"2 GB: {before.mebibytes:.0f} MiB",
        f"{whole.mebibytes / before.mebibytes:.2f}× the memory",
        f"at most {_MOST_GROWTH:g}×",
        whole.mebibytes <= _MOST_GROWTH * before.mebibytes,
    )


def _write(folder: Path, shards: int) -> Path:
    """Each tensor starts elsewhere in one run of random values, so that no two are equal."""
    folder.mkdir()
    size = _SIDE * _SIDE
    values = np.random.default_rng(0).standard_normal(2 * size, np.float32) / 50
    values = values.astype(ml_dtypes.bfloat16)
    step, places = size // (shards * _TENSORS_IN_A_SHARD), {}
    for shard in range(shards):
        name = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        tensors = {
            f"layers.{n}.weight": values[n * step : n * step + size].reshape(_SIDE, _SIDE)
            for n in range(shard * _TENSORS_IN_A_SHARD, (shard + 1) * _TENSORS_IN_A_SHARD)
        }
        save_file(tensors, folder / name)
        _forget(folder / name)
        places |= dict.fromkeys(tensors, name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def _forget(*paths: Path) -> None:
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_cold_scan(folder: str) -> float:
    shards = sorted(Path(folder).glob("*.safetensors"))
    tensorloupe.scan(shards[0])  # Loads the kernels, which would flatter the ratio.
    _forget(*shards)
    blocks, start = resource.getrusage(resource.RUSAGE_SELF).ru_inblock, time.perf_counter()
    tensorloupe.scan(folder).to_dict()
    seconds = time.perf_counter() - start
    read = 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks)
    if read < 0.99 * sum(shard.stat().st_size for shard in shards):
        raise SystemExit(f"Only {read:,} bytes of {folder} came from the disk.")
    return seconds


def _time_cold_read(folder: Path) -> float:
    from benchmarks.peers import bare_read  # It imports torch, which the scans must not.

    shards = sorted(folder.glob("*.safetensors"))
    _forget(*shards)
    start = time.perf_counter()
    for shard in shards:
        bare_read(shard)
    return time.perf_counter() - start
