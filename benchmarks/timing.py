"""Timing rivals fairly."""

import time
from collections.abc import Callable


def best_times(*rivals: Callable[[], object], rounds: int = 5) -> list[float]:
    """Each one's shortest time in seconds.

    They take turns, so that a busy moment hits all alike. A round that does not count comes first,
    to warm the page cache and load the kernels.
    """
    times = [[_time(rival) for rival in rivals] for _ in range(rounds + 1)]
    return [min(column) for column in zip(*times[1:], strict=True)]


def _time(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
