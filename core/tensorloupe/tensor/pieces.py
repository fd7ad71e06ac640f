"""Which rank holds which part of a tensor."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.regions import Shape


class Share(NamedTuple):
    """What one rank's file says of a tensor that it has a part of."""

    whole: Shape
    start: Shape | None
    """None if the part is no box of the tensor, as a term of a sum is not."""
    ranks: int = 0
    """How many there are, if it says."""
    is_numbered: bool = False
    """Whether the rank has several parts, so that a number ends each one's name."""


class Piece(NamedTuple):
    """A box of a joined tensor; or, if it has one axis and the tensor more, a run of its values."""

    rank: str
    """For people, such as `rank 3` or `tensor rank 1`."""
    start: Shape
    shape: Shape
    array: LazyArray | None = None
    """Where it may have replicas."""


def replicas(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """The pieces by their place. The first of each is the one that is read."""
    places = defaultdict(list)
    for piece in pieces:
        places[piece.start, piece.shape].append(piece)
    yield from places.values()
