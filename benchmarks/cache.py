"""The cache of results: what a second look reads and takes, and what it adds to the first."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from safetensors.numpy import save_file

import tensorloupe
from benchmarks.models import GPT2, PAIRS
from benchmarks.processes import TENSORLOUPE, run
from benchmarks.table import Row, slower
from benchmarks.timing import best_times
from tensorloupe.engine.cache import database
from tensorloupe.storage.files import FileStorage

_MANY = 100_000


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        model, (a, b) = GPT2.path(), (each.path() for each in PAIRS[-1])
        on = partial(_with_cache, folder)
        yield _weights_read(f"Statistics, {GPT2.label}, seen before", folder, _scan, model)
        yield _weights_read(f"Diff, {PAIRS[-1][0].label}, seen before", folder, _diff, a, b)
        commands = (partial(run, *TENSORLOUPE, name, model, "--json") for name in ("stats", "ls"))
        again, listing = best_times(*(partial(on, command) for command in commands))
        yield slower(f"`stats`, {GPT2.label}, seen before", again, "`ls`", listing, at_most=1.5)

        many = Path(folder, "many.safetensors")
        values = np.random.default_rng(0).standard_normal((_MANY, 8, 8), np.float32)
        save_file({f"layers.{n}.weight": matrix for n, matrix in enumerate(values)}, many)
        time.sleep(2.1)  # A file is not cached until its time stamps can be trusted.
        for label, path, rounds in ((GPT2.label, model, 5), (f"{_MANY:,} tensors", many, 2)):
            scan = partial(_scan, path)
            rivals = partial(on, database.clear, scan), partial(_with_cache, "off", scan)
            filling, plain = best_times(*rivals, rounds=rounds)
            job = f"Statistics, {label}, filling the cache"
            yield slower(job, filling, "cache off", plain, at_most=1.15)


def _scan(path: Path) -> object:
    return tensorloupe.scan(path).to_dict()


def _diff(a: Path, b: Path) -> object:
    return tensorloupe.compare(a, b).to_dict()


def _with_cache(setting: str, *steps: Callable[[], object]) -> None:
    with patch.dict(os.environ, TENSORLOUPE_CACHE=setting):
        for step in steps:
            step()


def _weights_read(job: str, folder: str, work: Callable[..., object], *paths: Path) -> Row:
    def open_all() -> None:
        for path in paths:
            tensorloupe.open(path).close()

    with patch.dict(os.environ, TENSORLOUPE_CACHE=folder):
        headers = _counting(open_all)[1]
        (expected, first), (result, second) = (_counting(partial(work, *paths)) for _ in range(2))
    if result != expected:
        raise SystemExit(f"{job}: the cache changed the result.")
    ours, theirs = (f"{count - headers:,} bytes of weights" for count in (second, first))
    share = f"{(second - headers) / (first - headers):.0%} of the bytes"
    return Row(job, ours, f"first time: {theirs}", share, "none read", second == headers)


def _counting(work: Callable[[], object]) -> tuple[object, int]:
    """Its result, and the bytes that it read from files other than tokenizers and configs."""
    with (
        patch.object(FileStorage, "fill", autospec=True, side_effect=FileStorage.fill) as fill,
        patch.object(FileStorage, "is_file", False),  # Else kernels would read uncounted.
    ):
        result = work()
    reads = (call.args for call in fill.call_args_list)
    return result, sum(
        len(offsets) * length
        for file, offsets, length, _ in reads
        if not file.name.endswith(".json")
    )
