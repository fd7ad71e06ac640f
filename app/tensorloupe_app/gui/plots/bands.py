"""What labels the rows of the map: tensors where they have room, and otherwise their layers."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.outline import Node

# A layer that is taller than so many labels is labelled by its parts, even if only some fit.
_TALLEST = 6
_OVERLAP = 2.1  # The pixels of a line that are only its spacing.

Span = tuple[Node, float, float]
"""With its top and its bottom, in pixels."""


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


def labelled(spans: Sequence[Span], line: float) -> Iterator[Span]:
    """Those as high as a `line` of text, and then the lower ones whose label would touch none."""
    middles: list[float] = []
    for span in sorted(spans, key=lambda span: span[2] - span[1] < line - _OVERLAP):
        _, top, bottom = span
        at = bisect(middles, middle := (top + bottom) / 2)
        is_clear = all(abs(middle - other) >= line for other in middles[max(at - 1, 0) : at + 1])
        if is_clear or bottom - top >= line - _OVERLAP:
            middles.insert(at, middle)
            yield span
