"""The page's maps of relative change by head, expert and channel."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.divisions.division import By
from tensorloupe.anatomy.names.vocabulary import Role
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.engine.job import Job
from tensorloupe.report.html.change_map import SHADES
from tensorloupe.report.view.division_maps import NOT_FINITE, DivisionMaps, Panel, narrowed
from tensorloupe.report.view.scales import RELATIVE_CHANGE, FigureScale
from tensorloupe.report.view.wholes import Wholes
from tensorloupe.tensor import text
from tensorloupe.tensor.snapshot import travelling

_MOST_COLUMNS = 128
_MOST_GROUPS = 4
_MOST_LAYERS = 256
_WIDTHS, _HEIGHTS = (6, 22), (3, 12)
_VIEWS: tuple[By, ...] = ("head", "expert", "channel")


class Drawing(NamedTuple):
    title: str
    size: tuple[int, int]
    """In cells, across and down."""
    pixels: tuple[int, int]
    paths: Sequence[tuple[str, str]]
    """For each class in the style sheet, its cells."""
    extent: str
    largest: str


class Section(NamedTuple):
    by: By
    title: str
    ends: tuple[str, str]
    drawings: Sequence[Drawing]


def sections(comparison: Comparison, job: Job) -> Iterator[Section]:
    """They take another pass over the weights, which a remote source is spared."""
    pairing = comparison.pairing
    moved = any(pair.difference and pair.difference.changed.total for pair in comparison.pairs)
    if not moved or comparison.trouble or travelling(pairing.a, pairing.b):
        return
    wholes = Wholes.of_pairing(pairing)
    for by in _VIEWS:
        plan = [each for each in wholes.plan(by) if by != "channel" or each[1][0].role == Role.DOWN]
        maps = DivisionMaps(by, plan, job)
        maps.take(list(wholes.measured(plan, job)))
        for title, panels in list(maps.groups.items())[:_MOST_GROUPS]:
            changes = np.concatenate([panel.figures["rel_l2"].ravel() for panel in panels])
            scale = FigureScale.fitting(changes, RELATIVE_CHANGE)
            if scale.high and max(len(panel.layers) for panel in panels) <= _MOST_LAYERS:
                yield Section(by, title, scale.ends, [_drawing(p, by, scale) for p in panels])


def _drawing(panel: Panel, by: By, scale: FigureScale) -> Drawing:
    change = panel.figures["rel_l2"]
    values, step = narrowed(change, _MOST_COLUMNS)
    shades = np.rint(scale.shares(values).clip(0, 1) * (SHADES - 1))
    cells = {f"shade{shade}": shades == shade for shade in range(SHADES)}
    cells["critical"] = narrowed(panel.states, _MOST_COLUMNS)[0] == NOT_FINITE
    paths = [
        (style, "".join(f"M{x} {y}h1v1h-1z" for y, x in np.argwhere(mask).tolist()))
        for style, mask in cells.items()
        if mask.any()
    ]
    down, across = values.shape
    pixels = (
        across * int(np.clip(240 // across, *_WIDTHS)),
        down * int(np.clip(360 // down, *_HEIGHTS)),
    )
    extent = f"Layers {panel.layers[0]} to {panel.layers[-1]} down, "
    extent += f"{text.counted(change.shape[1], by)} across"
    extent += f", the largest of every {step}." if step > 1 else "."
    layer, column = divmod(int(np.nan_to_num(change).argmax()), change.shape[1])
    largest = (
        f"Most: layer {panel.layers[layer]}, {by} {column}, {text.percent(change[layer, column])}."
    )
    return Drawing(
        panel.title,
        (across, down),
        pixels,
        paths,
        extent,
        largest * bool(change[layer, column] > 0),
    )
