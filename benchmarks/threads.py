"""Two threads against one, in process."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.diff import compare
from benchmarks.matrices import SIDE, pair
from benchmarks.models import GPT2, SMOL, SMOL_INSTRUCT
from benchmarks.peers import bare_read
from benchmarks.stats import scan
from benchmarks.table import Row, faster
from benchmarks.timing import best_times


def _on(threads: int, work: Callable[..., object], *paths: Path) -> None:
    with patch.dict(os.environ, TENSORLOUPE_THREADS=str(threads)):
        work(*paths)


def _row(job: str, work: Callable[..., object], *paths: Path) -> Row:
    two, one = best_times(*(partial(_on, threads, work, *paths) for threads in (2, 1)), rounds=9)
    return faster(f"Two threads: {job}", two, "one thread", one, at_least=1.7)


def rows() -> Iterator[Row]:
    with pair("bfloat16", "safetensors") as (base, tuned):
        yield _row(f"statistics, {SIDE}² matrices", scan, base)
        yield _row(f"diff, {SIDE}² matrices", compare, base, tuned)
        # What the machine itself gains from a second core.
        yield replace(_row("the bare read", bare_read, base), target="", met=None)
    yield _row(f"statistics, {GPT2.label}", scan, GPT2.path())
    yield _row(
        f"diff, {SMOL.label} and {SMOL_INSTRUCT.label}", compare, SMOL.path(), SMOL_INSTRUCT.path()
    )
