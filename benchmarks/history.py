"""`history` of a run ten times as long: its time, and its peak memory."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import save_file

from benchmarks.processes import TENSORLOUPE, peak_mebibytes
from benchmarks.table import Row, slower
from benchmarks.timing import best_times
from tensorloupe.api.sources import open_source
from tensorloupe.engine.job import Job
from tensorloupe.history.run import Run

_FEW, _MANY = 100, 1000
_TENSORS, _SHAPE = 16, (128, 128)  # 1 MiB for each step.
_MOST_GROWTH = 1.1


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        runs = [_write_run(Path(folder, str(steps)), steps) for steps in (_MANY, _FEW)]
        many, few = best_times(*(partial(_measure, run) for run in runs), rounds=2)
        job = f"History, {_MANY:,} steps of 1 MiB"
        yield slower(job, many, f"{_FEW} steps", few, at_most=12)
        peak, usual = (peak_mebibytes(*TENSORLOUPE, "history", run) for run in runs)
        yield Row(
            f"{job}: memory",
            f"{peak:.0f} MiB",
            f"{_FEW} steps: {usual:.0f} MiB",
            f"{peak / usual:.2f}× the memory",
            f"at most {_MOST_GROWTH:g}×",
            peak <= _MOST_GROWTH * usual,
        )


def _measure(folder: Path) -> None:
    """As the window does, with the histories on the way."""
    for history in Run([str(folder)], open_source).updates(Job()):
        if problems := [step.problem for step in history.steps if step.problem]:
            raise SystemExit(problems[0])


def _write_run(folder: Path, steps: int) -> Path:
    folder.mkdir()
    random = np.random.default_rng(0)
    start, direction = random.standard_normal((2, _TENSORS, *_SHAPE), np.float32)
    for step in range(steps):
        weights = 0.02 * start + 1e-5 * step * direction
        tensors = {f"layers.{n}.weight": matrix for n, matrix in enumerate(weights)}
        save_file(tensors, folder / f"step_{step}.safetensors")
    return folder
