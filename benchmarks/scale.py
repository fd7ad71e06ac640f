"""Statistics of a 20 GB sharded model against a 2 GB one. Needs Linux, and 20 GB under build/.

A small model would fit in a cache that the large one overflows. So the files are dropped from the
page cache before every run, which counts only if the system says that it read them from the disk.
Against caches and burst allowances further down, the large model's own shards, two by two, are ten
small models, whose mean time is taken: both sides read the same bytes in the same order.
"""

import json
import os
import resource
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

import tensorloupe
from benchmarks.processes import BUILD, apart
from benchmarks.table import Row, slower

_SMALL_MODELS = 10
_SHARDS_EACH = 2
_TENSORS_IN_A_SHARD = 30
_SIDE = 4096
# What "the same" allows for: the allocator's peak differs a little from run to run.
_MOST_GROWTH = 1.1


def rows() -> Iterator[Row]:
    BUILD.mkdir(exist_ok=True)  # The temporary folder may be in memory.
    with TemporaryDirectory(dir=BUILD) as folder:
        large, smalls = _write(Path(folder))
        apart(time_cold_scans)  # Compiling, which happens once, would be the peak of memory.
        fewer = float(apart(time_cold_scans, *smalls).output) / len(smalls)
        whole = apart(time_cold_scans, large)
        read = _time_cold_read(large)
        small = apart(time_cold_scans, smalls[0])
    seconds = float(whole.output)
    job = "Statistics, 20 GB in 20 shards, from the disk"
    yield slower(job, seconds, "2 GB", fewer, at_most=11)
    yield slower(job, seconds, "bare read", read)
    yield Row(
        f"{job}: memory",
        f"{whole.mebibytes:.0f} MiB",
        f"2 GB: {small.mebibytes:.0f} MiB",
        f"{whole.mebibytes / small.mebibytes:.2f}× the memory",
        f"at most {_MOST_GROWTH:g}×",
        whole.mebibytes <= _MOST_GROWTH * small.mebibytes,
    )


def _write(folder: Path) -> tuple[Path, list[Path]]:
    """Each tensor starts elsewhere in one run of random values, so that no two are equal."""
    size, shards = _SIDE * _SIDE, _SMALL_MODELS * _SHARDS_EACH
    values = np.random.default_rng(0).standard_normal(2 * size, np.float32) / 50
    values = values.astype(ml_dtypes.bfloat16)
    step = size // (shards * _TENSORS_IN_A_SHARD)
    large, places = folder / "large", defaultdict(dict)
    for shard in range(shards):
        small, name = folder / str(shard // _SHARDS_EACH), f"part{shard:02}.safetensors"
        tensors = {
            f"layers.{n}.weight": values[n * step : n * step + size].reshape(_SIDE, _SIDE)
            for n in range(shard * _TENSORS_IN_A_SHARD, (shard + 1) * _TENSORS_IN_A_SHARD)
        }
        for model in (large, small):
            model.mkdir(exist_ok=True)
            places[model] |= dict.fromkeys(tensors, name)
        save_file(tensors, large / name)
        (small / name).hardlink_to(large / name)
        _forget(large / name)
    for model, names in places.items():
        (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    return large, [model for model in places if model != large]


def _forget(*paths: Path) -> None:
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_cold_scans(*folders: str) -> float:
    tensorloupe.scan({"w": np.ones((_SIDE, 16), ml_dtypes.bfloat16)})  # Loads the kernels.
    return sum(map(_time_cold_scan, folders))


def _time_cold_scan(folder: str) -> float:
    shards = sorted(Path(folder).glob("*.safetensors"))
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
    bare_read(*shards)
    return time.perf_counter() - start
