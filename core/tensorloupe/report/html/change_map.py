"""The page's map of relative change, layer by role.

What does not fit is left out, the least notable first; the table has every row.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.names.structure import Stack, find_structure
from tensorloupe.report.html.tables import Row
from tensorloupe.report.view import marks, ramps
from tensorloupe.report.view.marks import Mark
from tensorloupe.report.view.scales import RELATIVE_CHANGE, FigureScale
from tensorloupe.tensor import text

SHADES = 12  # The style sheet has a class for each.
_MOST_STACKS = 8
_MOST_LAYERS = 128
_MOST_ROLES = 48
_MOST_LOOSE = 24


_STYLES = {
    marks.CRITICAL: "critical",
    marks.UNDEFINED: "incomparable",
    marks.INCOMPARABLE: "incomparable",
    marks.ONLY_A: "only-a",
    marks.ONLY_B: "only-b",
    marks.IDENTICAL: "identical",
}
"""Each mark's class in the style sheet, in the legend's order."""


class _Drawn(NamedTuple):
    row: Row
    mark: Mark | None
    shade: int
    notability: tuple[int, bool, float]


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
    ends: tuple[str, str]
    """Of the scale, or nothing if no square has a shade."""
    marks: Sequence[tuple[Mark, str]]
    """Those that it has, each with its class."""


def shade_rules() -> str:
    """The style sheet's colour for each shade, on either ground."""

    def variables(stops: tuple[str, ...]) -> str:
        colours = ramps.shade(np.linspace(0, 1, SHADES), stops)
        return " ".join(f"--s{at}: #{rgba[:3].tobytes().hex()};" for at, rgba in enumerate(colours))

    light, dark = (variables(each.sequential) for each in (ramps.ON_LIGHT, ramps.ON_DARK))
    on_dark = "@media screen and (prefers-color-scheme: dark)"  # Paper is always light.
    return f":root {{ {light} }}\n{on_dark} {{ :root {{ {dark} }} }}\n"


def change_map(every_row: Sequence[Row]) -> ChangeMap:
    rows, scale = _drawn([row for row in every_row if row.status != "bookkeeping"])
    stacks, loose = find_structure([each.row.name for each in rows])
    largest = sorted(stacks, key=lambda stack: -stack.tensors.size)
    rest = [*loose, *(at for stack in largest[_MOST_STACKS:] for at in stack.tensors.tolist())]
    kept = {id(stack) for stack in largest[:_MOST_STACKS]}
    shown = _most_notable(((at, rows[at]) for at in rest), _MOST_LOOSE)
    present = {each.mark for each in rows}
    return ChangeMap(
        [_grid(stack, rows) for stack in stacks if id(stack) in kept],
        [(rows[at].row.name, _square([rows[at]])) for at in shown],
        _left_out(shown, rest, "tensor"),
        scale.ends,
        [(mark, style) for mark, style in _STYLES.items() if mark in present],
    )


def _drawn(rows: Sequence[Row]) -> tuple[list[_Drawn], FigureScale]:
    change = np.array([row.change for row in rows], float)
    numbers = marks.pair_marks(
        np.array([marks.STATUSES.index(row.status) for row in rows]),
        change,
        np.array([row.changed for row in rows]),
        np.array([row.is_blamed for row in rows], bool),
    )
    scale = FigureScale.fitting(change[numbers == 0], RELATIVE_CHANGE)
    shades = np.rint(np.nan_to_num(scale.shares(change)).clip(0, 1) * (SHADES - 1))
    drawn = []
    for row, number, shade in zip(rows, numbers.tolist(), shades.tolist(), strict=True):
        urgency = -number if number <= marks.QUIET_MARKS else number
        mark = marks.PAIR_MARKS[number - 1] if number else None
        notability = urgency, row.status == "changed", row.change or 0.0
        drawn.append(_Drawn(row, mark, int(shade), notability))
    return drawn, scale


def _most_notable(owners: Iterable[tuple[int, _Drawn]], most: int) -> list[int]:
    """In their own order, the `most` numbers whose rows stand out."""
    ranked = sorted(owners, key=lambda owner: owner[1].notability, reverse=True)
    return sorted(list(dict.fromkeys(number for number, _ in ranked))[:most])


def _left_out(shown: Sequence[object], of: Sequence[object], noun: str) -> str:
    if len(shown) == len(of):
        return ""
    return f"the {len(shown)} most notable of {text.counted(len(of), noun)}"


def _grid(stack: Stack, rows: Sequence[_Drawn]) -> Grid:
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
                [_square(held[layer, r]) if (layer, r) in held else None for r in roles],
            )
            for layer in layers
        ],
    )


def _square(rows: Sequence[_Drawn]) -> Square:
    row, mark, shade, _ = max(rows, key=lambda each: each.notability)
    hover = f"{row.name}: {row.status}"
    hover += f", {text.percent(row.change)}" if row.change else ""
    hover += f" (the most notable of {len(rows):,})" if len(rows) > 1 else ""
    if mark:
        return Square(row.number, mark.sign, _STYLES[mark], hover)
    return Square(
        row.number, text.percent(row.change or 0.0).removesuffix(" %"), f"shade{shade}", hover
    )
