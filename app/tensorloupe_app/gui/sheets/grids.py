"""The cells of the whole-model map: a grid for each stack of layers, and one for the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.names.structure import Stack, find_structure
from tensorloupe.report.view.marks import Mark
from tensorloupe.report.view.scales import FigureScale
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit.theme import Theme

# Past these, neighbours share a cell, which then shows the most notable of them.
_MOST_STACKS = 12
_MOST_LAYERS = 96
_MOST_ROLES = 96
_MOST_LOOSE = 20


@dataclass(frozen=True, eq=False)
class Grid:
    title: str
    layers: tuple[str, ...]
    roles: tuple[str, ...]
    rows: Array
    """The sheet's rows that are in this grid."""
    cells: Array
    """For each of those, its cell, counted along the layers."""
    is_list: bool = False
    """Whether it holds the tensors outside any repeat, one beneath another."""

    def leaders(self, scores: Array) -> Array:
        """For each cell, the sheet's row with the highest score in it; −1 where it is empty."""
        own = np.nan_to_num(scores[self.rows], nan=-np.inf)
        best = np.full(len(self.layers) * len(self.roles), -np.inf)
        np.maximum.at(best, self.cells, own)
        leading = np.flatnonzero(own == best[self.cells])[::-1]
        leaders = np.full(best.size, -1)
        leaders[self.cells[leading]] = self.rows[leading]
        return leaders.reshape(len(self.layers), len(self.roles))


@dataclass(frozen=True, eq=False)
class Shaded:
    """A grid with its colours."""

    grid: Grid
    leaders: Array
    """The sheet's row that each cell shows, or −1."""
    rgba: Array
    marks: Array
    """For each cell, 0 or the number of one of the legend's marks."""
    warned: Array
    """The cells with a warning that their mark does not tell."""


class Legend(NamedTuple):
    stops: tuple[str, ...] = ()
    ends: tuple[str, str] = ("", "")
    marks: Sequence[Mark] = ()

    @classmethod
    def of(cls, scale: FigureScale, theme: Theme, marks: Sequence[Mark]) -> "Legend":
        return cls(theme.ramps.stops(signed=scale.measure.signed), scale.ends, marks)


def grids_of(names: Sequence[str]) -> tuple[Grid, ...]:
    stacks, loose = find_structure(names)
    smallest = sorted(stacks, key=lambda stack: -stack.tensors.size)[_MOST_STACKS:]
    left_out = {id(stack) for stack in smallest}
    grids = [_grid(stack) for stack in stacks if id(stack) not in left_out]
    rest = sorted([*loose, *(at for stack in smallest for at in stack.tensors.tolist())])
    if rest:
        labels, step = _shared([names[row] for row in rest], _MOST_LOOSE, short=True)
        title = "outside the layers" if grids else "tensors"
        grids.append(
            Grid(title, labels, ("",), np.array(rest), np.arange(len(rest)) // step, is_list=True)
        )
    return tuple(grids)


def _grid(stack: Stack) -> Grid:
    layers, layer_step = _shared(stack.layers, _MOST_LAYERS)
    roles, role_step = _shared(
        [r.removesuffix(".weight").replace(".weight[", "[") for r in stack.roles],
        _MOST_ROLES,
        short=True,
    )
    rows, layer, role = stack.tensors, stack.in_layers, stack.in_roles
    return Grid(
        stack.pattern, layers, roles, rows, layer // layer_step * len(roles) + role // role_step
    )


def _shared(
    labels: Sequence[str], most: int, *, short: bool = False
) -> tuple[tuple[str, ...], int]:
    """At most `most` labels, and how many of the given ones each stands for."""
    step = -(-len(labels) // most)
    groups = (labels[at : at + step] for at in range(0, len(labels), step))
    return tuple(
        g[0] if len(g) == 1 else f"{g[0]} +{len(g) - 1}" if short else f"{g[0]}–{g[-1]}"
        for g in groups
    ), step
