"""Runs every benchmark, or those named, and prints one Markdown table.

A benchmark is a module whose `rows()` yields `Row`s, named in `BENCHMARKS`.
"""

import argparse
import os
import platform
from importlib import import_module

from benchmarks.table import HEADER
from tensorloupe.engine.pool import thread_count

BENCHMARKS = (
    "stats",
    "diff",
    "dtypes",
    "quantized",
    "threads",
    "rivals",
    "pairing",
    "traces",
    "ranks",
    "survey",
    "ssh",
    "analysis",
    "mixture",
    "growth",
    "scale",
    "history",
    "cache",
    "cluster",
    "startup",
    "memory",
    "overhead",
    "window",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    os.environ["TENSORLOUPE_CACHE"] = "off"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed copy has its bytecode.
    print(f"{platform.platform()}, Python {platform.python_version()}, {thread_count()} threads\n")
    print(HEADER)
    for name in names:
        for row in import_module(f"benchmarks.{name}").rows():
            print(row, flush=True)


main()
