"""The page's map of relative change, layer by role.

What does not fit is left out, the least notable first; the table has every row.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensorloupe.anatomy.names.structure import Stack, find_structure
from tensorloupe.report.html.rows import Row
from tensorloupe.tensor import text

_SHADES = 12  # The style sheet has a class for each.
_MOST_STACKS = 8
_MOST_LAYERS = 128
_MOST_ROLES = 48
_MOST_LOOSE = 24
# The scale ends here, so that a few outliers do not leave the rest one colour.
_TOP_QUANTILE = 0.97


class Mark(NamedTuple):
    sign: str
    style: str
    meaning: str
    urgency: int
    """Against 0 for a plain change."""


_CRITICAL = Mark("!", "critical", "critical finding", 4)
_UNDEFINED = Mark("?", "incomparable", "changed by no finite share", 2)
_MARKS = {
    "incomparable": Mark("≠", "incomparable", "not comparable", 3),
    "only in A": Mark("−", "only-a", "only in A", 1),
    "only in B": Mark("+", "only-b", "only in B", 1),
    "identical": Mark("=", "identical", "identical", -1),
}


class Square(NamedTuple):
    row: int
    label: str
    style: str
    hover: str


class Grid(NamedTuple):
    title: str
    note: str
    roles: Sequence[str]
    lines: Sequence[tuple[str, Sequence[Square | None]]]


class ChangeMap(NamedTuple):
    grids: Sequence[Grid]
    loose: Sequence[tuple[str, Square]]
    loose_note: str
    top: str
    """The change at the end of the scale, or nothing if no square has a shade."""
    marks: Sequence[Mark]


def change_map(every_row: Sequence[Row]) -> ChangeMap:
    rows = [row for row in every_row if row.status != "bookkeeping"]
    changes = sorted(row.change for row in rows if row.change and not _mark(row))
    top = changes[math.ceil(_TOP_QUANTILE * (len(changes) - 1))] if changes else 0.0
    stacks, loose = find_structure([row.name for row in rows])
    largest = sorted(stacks, key=lambda stack: -len(stack.places))
    rest = [*loose, *(place.tensor for stack in largest[_MOST_STACKS:] for place in stack.places)]
    drawn = {id(stack) for stack in largest[:_MOST_STACKS]}
    shown = _most_notable(((at, rows[at]) for at in rest), _MOST_LOOSE)
    present = set(map(_mark, rows))
    return ChangeMap(
        [_grid(stack, rows, top) for stack in stacks if id(stack) in drawn],
        [(rows[at].name, _square([rows[at]], top)) for at in shown],
        _left_out(shown, rest, "tensor"),
        text.percent(top) if top else "",
        [mark for mark in (_CRITICAL, _UNDEFINED, *_MARKS.values()) if mark in present],
    )


def _mark(row: Row) -> Mark | None:
    if row.is_blamed:
        return _CRITICAL
    if row.status in ("changed", "close") and (row.change is None or math.isinf(row.change)):
        return _UNDEFINED
    return _MARKS.get(row.status)


def _notability(row: Row) -> tuple[int, bool, float]:
    mark = _mark(row)
    return mark.urgency if mark else 0, row.status == "changed", row.change or 0.0


def _most_notable(owners: Iterable[tuple[int, Row]], most: int) -> list[int]:
    """In their own order, the `most` numbers whose rows stand out."""
    ranked = sorted(owners, key=lambda owner: _notability(owner[1]), reverse=True)
    return sorted(list(dict.fromkeys(number for number, _ in ranked))[:most])


def _left_out(shown: Sequence[object], of: Sequence[object], noun: str) -> str:
    if len(shown) == len(of):
        return ""
    return f"the {len(shown)} most notable of {text.counted(len(of), noun)}"


def _grid(stack: Stack, rows: Sequence[Row], top: float) -> Grid:
    layers = _most_notable(((p.layer, rows[p.tensor]) for p in stack.places), _MOST_LAYERS)
    roles = _most_notable(((p.role, rows[p.tensor]) for p in stack.places), _MOST_ROLES)
    held = defaultdict(list)
    for tensor, layer, role in stack.places:
        held[layer, role].append(rows[tensor])
    notes = _left_out(layers, stack.layers, "layer"), _left_out(roles, stack.roles, "role")
    return Grid(
        stack.pattern,
        ", ".join(filter(None, notes)),
        [stack.roles[role].removesuffix(".weight") for role in roles],
        [
            (
                stack.layers[layer],
                [_square(held[layer, r], top) if (layer, r) in held else None for r in roles],
            )
            for layer in layers
        ],
    )


def _square(rows: Sequence[Row], top: float) -> Square:
    row = max(rows, key=_notability)
    hover = f"{row.name}: {row.status}"
    hover += f", {text.percent(row.change)}" if row.change else ""
    hover += f" (the most notable of {len(rows):,})" if len(rows) > 1 else ""
    if mark := _mark(row):
        return Square(row.number, mark.sign, mark.style, hover)
    change = row.change or 0.0
    shade = round((_SHADES - 1) * min(change / top, 1)) if top else 0
    return Square(row.number, text.percent(change).removesuffix(" %"), f"shade{shade}", hover)
