"""Cutting and mutating a valid file, and the outcome that every parser owes: a snapshot or an
`Error`, within a memory cap."""

import tracemalloc
from contextlib import suppress

from hypothesis import strategies as st

from tensorloupe import Error
from tensorloupe.formats.local import open_path
from tensorloupe.measure.samples import sample

MEMORY_CAP = 64 * 2**20
_TELLING = [b"\0", b"\1", b"\x7f", b"\x80", b"\xff", b"\xff" * 4, b"\xff" * 8, b"\0\0\0\x40"]


@st.composite
def spoiled(draw, data):
    """`data` with a few bytes overwritten, and maybe cut short."""
    result = bytearray(data)
    # Headers lie at the start, or in a zip at the end.
    last = len(data) - 1
    near_an_end = st.integers(0, min(last, 600)).flatmap(lambda n: st.sampled_from([n, last - n]))
    for at in draw(st.lists(st.integers(0, last) | near_an_end, max_size=4)):
        patch = draw(st.sampled_from(_TELLING) | st.binary(min_size=1, max_size=4))
        result[at : at + len(patch)] = patch
    return bytes(result[: draw(st.none() | st.none() | st.integers(0, last))])


def assert_survives(path):
    """Open it and read from every tensor. Anything but an `Error` fails the test."""
    tracemalloc.start()
    try:
        with suppress(Error):
            snapshot = open_path(path)
            for entry in snapshot.entries.values():
                with suppress(Error):
                    sample(entry.array, 4096)
            snapshot.close()
        assert tracemalloc.get_traced_memory()[1] < MEMORY_CAP
    finally:
        tracemalloc.stop()
