"""The layer tree that a list of names spells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from tensorloupe.tensor.names import natural_key, split_name

# Names may have any number of parts; what lies deeper stays in one label.
_MAX_DEPTH = 32


@dataclass(slots=True, eq=False)
class Node:
    """A layer or a tensor. It covers the rows from `start` to `stop` of the names in tree order."""

    label: str
    start: int
    stop: int
    children: tuple["Node", ...] = ()
    """Empty for a tensor."""

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Node"]]:
        """Everything beneath it in tree order, with its depth."""
        for child in self.children:
            yield depth, child
            yield from child.walk(depth + 1)


def tree_order(names: Sequence[str]) -> list[int]:
    """The positions of `names`, grouped by layer and in natural order."""
    part_key = lru_cache(maxsize=4096)(lambda part: f"{natural_key(part)}\1{part}")
    keys = ["\0".join(map(part_key, split_name(name))) for name in names]
    return sorted(range(len(names)), key=keys.__getitem__)


def outline(names: Sequence[str], most_children: int | None = None) -> Node:
    """The tree of names that are in tree order.

    A layer with one child is joined with it. One with more than `most_children` holds them in
    groups, because a tree view's work grows with the length of an open level.
    """

    def build(start: int, stop: int, offset: int, depth: int) -> tuple[Node, ...]:
        """The nodes of rows whose names agree up to character `offset`."""

        def head(row: int) -> tuple[str, int]:
            parts = split_name(names[row][offset:], 1)
            return parts[0], row if len(parts) == 1 or depth > _MAX_DEPTH else -1

        nodes = []
        for (part, _), group in groupby(range(start, stop), head):
            first, *others = group
            end = first + 1 + len(others)
            if not others:
                nodes.append(Node(names[first][offset:], first, end))
                continue
            inner = offset + len(part) + 1
            children = build(first, end, inner, depth + 1)
            if len(children) == 1:
                part, children = (
                    names[first][offset:inner] + children[0].label,
                    children[0].children,
                )
            nodes.append(Node(part, first, end, children))
        return _grouped(nodes, most_children)

    return Node("", 0, len(names), build(0, len(names), 0, 0))


def _grouped(nodes: list[Node], most: int | None) -> tuple[Node, ...]:
    while most and len(nodes) > most:
        groups = [tuple(nodes[at : at + most]) for at in range(0, len(nodes), most)]
        nodes = [
            Node(_span_label(g[0].label, g[-1].label), g[0].start, g[-1].stop, g) for g in groups
        ]
    return tuple(nodes)


def _span_label(first: str, last: str) -> str:
    return f"{first.partition(' … ')[0]} … {last.rpartition(' … ')[2]}"
