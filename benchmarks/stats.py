"""Statistics of a whole model, in process, from opening the file to the finished document."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tensorloupe
from benchmarks.models import SINGLES
from benchmarks.peers import bare_read, check_agreement
from benchmarks.scripts import Figures, stats_script
from benchmarks.table import Row, faster, slower
from benchmarks.timing import best_times


def scan(path: Path) -> Figures:
    return {tensor["name"]: tensor for tensor in tensorloupe.scan(path).to_dict()["tensors"]}


def rows() -> Iterator[Row]:
    for model in SINGLES:
        path, job = model.path(), f"Statistics, {model.label}"
        check_agreement(scan(path), stats_script(path))
        ours, read, script = best_times(
            *(partial(f, path) for f in (scan, bare_read, stats_script))
        )
        yield faster(job, ours, "torch script", script, at_least=10)
        yield slower(job, ours, "bare read", read, at_most=model.most_reads)
