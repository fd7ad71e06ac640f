"""Maps of layer by head, expert or channel, for the window and for the report."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TypeAlias

import numpy as np

from tensorloupe.anatomy.divisions.divider import site_of
from tensorloupe.anatomy.divisions.division import By, Division
from tensorloupe.anatomy.names.vocabulary import Role
from tensorloupe.engine.job import Job
from tensorloupe.measure.by_line import LineFigures, end_to_end
from tensorloupe.report.view.scales import RELATIVE_CHANGE, Measure
from tensorloupe.report.view.wholes import Divided, Plan, Whole
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.names import natural_key, split_name

OF_ONE = (
    Measure("RMS", "rms"),
    Measure("max |x|", "max_abs"),
    Measure("std", "std"),
    Measure("L2 norm", "l2_norm"),
)
OF_PAIR = (
    RELATIVE_CHANGE,
    Measure("‖B − A‖", "l2_distance"),
    Measure("max |Δ|", "max_abs"),
    Measure("1 − cosine", "turn"),
)
PENDING, PLAIN, ZERO, NOT_FINITE = range(4)
"""What a cell is. One that no weight fills stays pending."""

_ROLES = [*map(str, Role), ""]
_Planned: TypeAlias = tuple[Whole, Division]


@dataclass(frozen=True, eq=False)
class Panel:
    """One role's map, with the layers down."""

    title: str
    template: str
    layers: tuple[str, ...]
    planned: Sequence[_Planned]
    owners: Array
    """For each cell, which of `planned` holds it, or −1."""
    states: Array
    figures: dict[str, Array]

    def located(self, layer: int, column: int) -> tuple[Whole, str] | None:
        """The weight of a cell, and the cell's slice of it if that is not all."""
        if (at := self.owners[layer, column]) < 0:
            return None
        whole, division = self.planned[at]
        is_all = division.width == whole.arrays[0].shape[division.axis]
        return whole, "" if is_all else division.key(column)

    def copy(self) -> "Panel":
        figures = {name: each.copy() for name, each in self.figures.items()}
        return replace(self, states=self.states.copy(), figures=figures)


class DivisionMaps:
    """`groups` has the panels that stand side by side, by what their weights' names begin with."""

    def __init__(self, by: By, plan: Plan, job: Job) -> None:
        self._paced = job.paced
        planned: dict[tuple[str, str], list[_Planned]] = defaultdict(list)
        numbers: dict[tuple[str, str], list[tuple[int, ...]]] = defaultdict(list)
        for whole, found in job.paced(plan):
            site = site_of(whole.name)
            for each in found:
                planned[site.template, each.role].append((whole, each))
                numbers[site.template, each.role].append(site.numbers)
        self._places: dict[tuple[str, str], tuple[Panel, int]] = {}
        groups: dict[object, list[Panel]] = defaultdict(list)
        seen = Counter[tuple[str, str]]()
        for template, role in sorted(planned, key=lambda k: (_rank(k[1], by), natural_key(k[0]))):
            panel = self._panel(template, role, planned[template, role], numbers[template, role])
            seen[(stack := template.partition("#")[0]), role] += 1
            repeat = seen[stack, role] if role else 1
            groups[template if by == "channel" else (stack, repeat)].append(panel)
        self.groups = {_title(panels): panels for panels in groups.values()}

    def unmeasured(self, group: str, job: Job) -> Plan:
        wanted: dict[str, tuple[Whole, list[Division]]] = {}
        for panel in self.groups[group]:
            for whole, each in job.paced(panel.planned):
                if (
                    panel.states[self._places[whole.label, each.role][1], each.first or 0]
                    == PENDING
                ):
                    wanted.setdefault(whole.label, (whole, []))[1].append(each)
        return [(whole, tuple(found)) for whole, found in wanted.values()]

    def take(self, divided: Sequence[Divided]) -> None:
        by_panel: dict[Panel, list[tuple[int, int, LineFigures]]] = defaultdict(list)
        for whole, division, lines in divided:
            panel, layer = self._places[whole.label, division.role]
            by_panel[panel].append((layer, division.first or 0, lines))
        for panel, found in by_panel.items():
            layers, firsts, parts = zip(*found, strict=True)
            lines, counts = end_to_end(parts), np.array([each.norm.size for each in parts])
            shifts = np.repeat(np.array(firsts) - (counts.cumsum() - counts), counts)
            cells = np.repeat(layers, counts), np.arange(counts.sum()) + shifts
            for name, figures in panel.figures.items():
                figures[cells] = lines.figure(name)
            is_broken = (lines.odd > 0) & ((lines.changed > 0) | ("rel_l2" not in panel.figures))
            panel.states[cells] = np.select([is_broken, lines.norm == 0], [NOT_FINITE, ZERO], PLAIN)

    def _panel(
        self,
        template: str,
        role: str,
        planned: Sequence[_Planned],
        numbers: Sequence[tuple[int, ...]],
    ) -> Panel:
        layers = {each: at for at, each in enumerate(sorted(set(numbers)))}
        shape = len(layers), max((each.first or 0) + len(each.starts) for _, each in planned)
        measures = OF_PAIR if planned[0][0].arrays[1:] else OF_ONE
        panel = Panel(
            role or template.rpartition("#")[2].strip("./").removesuffix(".weight"),
            template,
            _labels(list(layers)),
            planned,
            np.full(shape, -1, np.int32),
            np.zeros(shape, np.int8),
            {measure.figure: np.full(shape, np.nan) for measure in measures},
        )
        for at, ((whole, each), own) in enumerate(self._paced(zip(planned, numbers, strict=True))):
            panel.owners[layers[own], each.first :][: len(each.starts)] = at
            self._places[whole.label, role] = panel, layers[own]
        return panel


def narrowed(values: Array, most: int) -> tuple[Array, int]:
    """At most so many columns, each the largest of its neighbours, and how many those are."""
    step = -(-values.shape[1] // most)
    return np.fmax.reduceat(values, range(0, values.shape[1], step), axis=1), step


def _rank(role: str, by: By) -> int:
    """Channels are best seen in the last weight that writes to them."""
    return -1 if by == "channel" and role == Role.DOWN else _ROLES.index(role)


def _labels(layers: Sequence[tuple[int, ...]]) -> tuple[str, ...]:
    """Without the later numbers that all share."""
    varying = [
        at for at, each in enumerate(zip(*layers, strict=True)) if not at or len(set(each)) > 1
    ]
    return tuple(".".join(str(numbers[at]) for at in varying) for numbers in layers)


def _title(panels: Sequence[Panel]) -> str:
    columns = zip(*(split_name(panel.template)[:-1] for panel in panels), strict=False)
    shared = takewhile(lambda parts: len(set(parts)) == 1, columns)
    return ".".join(parts[0] for parts in shared) or panels[0].template
