"""`ls` as a whole process, and the very first run, which compiles its kernels."""

import os
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.models import GPT2, SINGLES, SMOL, SMOL_INSTRUCT
from benchmarks.processes import PYTHON, TENSORLOUPE, cost_of, run
from benchmarks.table import Row, milliseconds, slower
from benchmarks.timing import best_times


def rows() -> Iterator[Row]:
    for model in SINGLES:
        listing = partial(run, *TENSORLOUPE, "ls", model.path())
        ours, floor = best_times(listing, partial(run, *PYTHON, "-c", "import numpy"), rounds=10)
        yield slower(f"`ls`, {model.label}", ours, "`import numpy`", floor, at_most=3)

    for command, models in (("stats", (GPT2,)), ("diff", (SMOL, SMOL_INSTRUCT))):
        arguments = (*TENSORLOUPE, command, *(model.path() for model in models))
        run(*arguments)  # For the page cache and Python's bytecode.
        firsts, seconds = zip(*(_two_runs(arguments) for _ in range(3)), strict=True)
        first, second = min(firsts), min(seconds)
        yield Row(
            f"First run ever of `{command}`, {' and '.join(model.label for model in models)}",
            milliseconds(first),
            f"the second: {milliseconds(second)}",
            f"{first - second:.1f} s of compiling",
        )


def _two_runs(arguments: tuple) -> tuple[float, float]:
    with TemporaryDirectory() as empty, patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
        return cost_of(*arguments).seconds, cost_of(*arguments).seconds
