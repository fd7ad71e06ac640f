"""The process's one pool of threads, and their read buffers."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from tensorloupe.engine.chunks import BUFFER_BYTES
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.memory import aligned_bytes
from tensorloupe.tensor.dtypes import Array

# Beyond this, memory bandwidth and the interpreter's lock leave nothing to gain.
_MOST_THREADS = 16
CACHE_LINE = 64

_local = threading.local()


def thread_count() -> int:
    if setting := os.environ.get("TENSORLOUPE_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise Error(f"TENSORLOUPE_THREADS is {setting!r}, but must be a number from 1 up.")
        return int(setting)
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_THREADS)


@cache
def pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "tensorloupe")


def read_buffers(count: int) -> list[Array]:
    """The calling thread's reusable buffers, each with a cache line to spare."""
    buffers: list[Array] = _local.__dict__.setdefault("buffers", [])
    while len(buffers) < count:
        buffers.append(aligned_bytes(BUFFER_BYTES + CACHE_LINE, 4096))
    return buffers[:count]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # A child inherits no threads.
