"""Sparing Python's garbage collector a search that finds nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_RARELY = 1009
"""Collections of the middle generation between two full ones. Python's own setting is 10."""


@contextmanager
def full_collections_put_off() -> Iterator[None]:
    """For work that makes a few lasting objects for each tensor.

    Every full collection visits all of them, which would double the time for 100,000 tensors. The
    young generations are collected as ever, so the garbage of other threads does not pile up.
    """
    young, middle, old = gc.get_threshold()
    if old >= _RARELY:  # By the program's choice, or that of another call.
        yield
        return
    gc.set_threshold(young, middle, _RARELY)
    try:
        yield
    finally:
        young, middle, now = gc.get_threshold()
        if now == _RARELY:
            gc.set_threshold(young, middle, old)
