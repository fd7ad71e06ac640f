"""What labels the rows of the map: tensors where they have room, and otherwise their layers."""

from collections.abc import Iterator
from typing import NamedTuple

from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.outline import Node

# A layer that is taller than so many labels is labelled by its parts, even if only some fit.
_TALLEST = 6


class Band(NamedTuple):
    node: Node
    start: int
    stop: int
    """It covers the map's rows from `start` to `stop`."""


def bands(root: Node, rows: Array, seen: range, label_rows: float) -> Iterator[Band]:
    """From top to bottom. `rows` has the tree's row in each of the map's, of which `seen` are in
    view, and a label is as high as `label_rows` of them."""
    edges = rows.searchsorted([*(child.start for child in root.children), root.stop]).tolist()
    for node, start, stop in zip(root.children, edges, edges[1:], strict=False):
        if max(start, seen.start) >= min(stop, seen.stop):
            continue
        room = (stop - start) / label_rows
        is_alone = stop - start == 1
        if node.children and (is_alone or room >= min(len(node.children), stop - start, _TALLEST)):
            yield from bands(node, rows, seen, label_rows)
        else:
            yield Band(node, max(start, seen.start), min(stop, seen.stop))
