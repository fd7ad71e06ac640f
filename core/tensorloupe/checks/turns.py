"""The order in which a scan reads a quantized model: once to list its codes, once to decode them.

It does both for one part after another, so that the second read comes from the system's memory
even where the model is far larger.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tensorloupe.tensor.snapshot import Snapshot

_TURN_BYTES = 2**30


class Turn(NamedTuple):
    listed: list[str]
    decoded: list[str]
    """The weights whose codes are among those."""


def turns_of(listed: Snapshot, weights: Snapshot) -> Iterator[Turn]:
    by_codes = {e.decoded_from[0]: name for name, e in weights.entries.items() if e.decoded_from}
    if not by_codes:
        yield Turn(list(listed.entries), [])
        return
    turn, size = Turn([], []), 0
    for name, entry in listed.entries.items():
        if size >= _TURN_BYTES:
            yield turn
            turn, size = Turn([], []), 0
        turn.listed.append(name)
        if name in by_codes and not entry.decoded_from:
            turn.decoded.append(by_codes[name])
            size += entry.array.size * entry.array.dtype.itemsize
    yield turn
