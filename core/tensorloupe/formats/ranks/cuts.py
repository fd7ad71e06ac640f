"""Tensor parallelism: the files do not say how a weight was cut, so its name must."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tensorloupe.formats.ranks.assembly import Assembly, part_of, whole_piece
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.pieces import Piece

Held: TypeAlias = Sequence[tuple[int, str, LazyArray]]
"""For each file: its tensor rank, its name for people, and its array."""


class Cut(NamedTuple):
    axis: int | None = None
    """None if every rank has all of it."""
    sections: int = 1
    """Of a fused weight, such as gate and up. Each rank has its share of each, side by side."""
    copies: int = 1
    """So many ranks in a row have the same share, as when there are more ranks than key heads."""
    length: int | None = None
    """Beyond this, the axis is padding."""


COPIED, ROWS, COLUMNS = Cut(), Cut(0), Cut(1)
NORMS = r"(norm|(^|[._])ln)\w*\.(weight|bias)$|norm_(weight|bias)$"


def cut_for(name: str, table: Mapping[str, Cut | None]) -> Cut | None:
    return next((cut for pattern, cut in table.items() if re.search(pattern, name)), None)


def add_cut(
    assembly: Assembly, name: str, held: Held, cut: Cut | None, ranks: int, note: str = ""
) -> None:
    local = held[0][2].shape
    if ranks == 1 or not local:
        cut = COPIED
    is_even = all(array.shape == local for _, _, array in held)
    if cut is None or not is_even or not _fits(cut, local, ranks):
        assembly.add_apart(name, {rank: array for _, rank, array in held})
    elif (axis := cut.axis) is None:
        assembly.add(name, local, [whole_piece(rank, array) for _, rank, array in held], note)
    else:
        each, shares = local[axis] // cut.sections, ranks // cut.copies
        total = min(local[axis] * shares, cut.length or local[axis] * shares)
        pieces = []
        for number, rank, array in held:
            for section in range(cut.sections):
                at = (section * shares + number // cut.copies) * each
                part = part_of(array, axis, section * each, max(0, min(each, total - at)))
                start = tuple(min(at, total) * (n == axis) for n in range(len(local)))
                pieces.append(Piece(rank, start, part.shape, part))
        assembly.add(name, (*local[:axis], total, *local[axis + 1 :]), pieces, note)


def _fits(cut: Cut, shape: tuple[int, ...], ranks: int) -> bool:
    if cut.axis is None:
        return True
    return cut.axis < len(shape) and not shape[cut.axis] % cut.sections and not ranks % cut.copies
