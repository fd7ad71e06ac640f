"""A model against its fine-tune, in process, from opening the files to the finished document."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tensorloupe
from benchmarks.models import PAIRS
from benchmarks.peers import bare_read, check_agreement
from benchmarks.scripts import Figures, diff_script
from benchmarks.table import Row, faster, slower
from benchmarks.timing import best_times


def compare(a: Path, b: Path) -> Figures:
    return {pair["a"]: pair for pair in tensorloupe.compare(a, b).to_dict()["pairs"]}


def rows() -> Iterator[Row]:
    for base, tuned in PAIRS:
        paths, job = (base.path(), tuned.path()), f"Diff, {base.label} and {tuned.label}"
        check_agreement(compare(*paths), diff_script(*paths))
        ours, read, script = best_times(
            *(partial(f, *paths) for f in (compare, bare_read, diff_script))
        )
        yield faster(job, ours, "torch script", script, at_least=15)
        yield slower(job, ours, "bare read", read, at_most=base.most_reads)
