"""Statistics and diff of large matrices against the bare read, for each type and format."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from benchmarks.diff import compare
from benchmarks.matrices import SIDE, WRITERS, pair
from benchmarks.peers import bare_read
from benchmarks.stats import scan
from benchmarks.table import Row, slower
from benchmarks.timing import best_times


def rows() -> Iterator[Row]:
    for dtype, suffix in product(("float32", "bfloat16", "float16"), WRITERS):
        with pair(dtype, suffix) as paths:
            for job, work, files in (("Statistics", scan, paths[:1]), ("Diff", compare, paths)):
                ours, read = best_times(partial(work, *files), partial(bare_read, *files))
                label = f"{job}, {SIDE}² matrices, {dtype}, `.{suffix}`"
                yield slower(label, ours, "bare read", read, at_most=1.5)
