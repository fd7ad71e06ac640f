"""Which rank holds which part of a joined tensor, in words."""

from math import prod
from typing import NamedTuple

from tensorloupe.tensor.pieces import Piece, replicas
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry


class HeldPart(NamedTuple):
    start: Shape
    place: str
    """Such as `[0:64, :]`."""
    ranks: str


def held_parts(entry: Entry) -> list[HeldPart]:
    """In the order in which they lie."""
    places = sorted(replicas(entry.pieces), key=lambda copies: copies[0].start)
    return [
        HeldPart(copies[0].start, _place(copies[0], entry.array.shape), _ranks(copies))
        for copies in places
        if prod(copies[0].shape)
    ]


def _place(piece: Piece, shape: Shape) -> str:
    if prod(piece.shape) == prod(shape):
        return "all of it"
    spans = [f"{at}:{at + n}" for at, n in zip(piece.start, piece.shape, strict=True)]
    if len(spans) < len(shape):
        return f"flat[{spans[0]}]"
    wholes = (n == length for n, length in zip(piece.shape, shape, strict=True))
    return f"[{', '.join(':' if whole else s for s, whole in zip(spans, wholes, strict=True))}]"


def _ranks(copies: list[Piece]) -> str:
    if len(copies) > 3:
        return f"{copies[0].rank} and {len(copies) - 1:,} more"
    return "; ".join(copy.rank for copy in copies)
