"""The chosen tensor or pair, framed for the views."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from tensorloupe.anatomy.tokenizer.tokens import fits
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array, Value
from tensorloupe.tensor.labels import AxisLabels, spelled
from tensorloupe.tensor.planes import Cell, Framing, Plane
from tensorloupe.tensor.regions import Index
from tensorloupe_app.gui.sheets.sheet import Side
from tensorloupe_app.gui.sheets.survey import Ruling


class Legend(NamedTuple):
    """The labels of one axis, in memory."""

    names: tuple[str, ...]
    rows: Array
    widest: tuple[int, ...]
    """For each name, the value that takes most room."""

    def spell(self, at: int) -> str:
        return spelled(self.names, self.rows[at].tolist(), " ")


@dataclass(frozen=True, eq=False)
class Group:
    """Sides of one shape, which share a zoom and a cursor."""

    sides: tuple[Side, ...]
    planes: tuple[Plane, ...]
    tokens: tuple[str, ...] = ()
    legends: tuple[Legend, ...] = ()
    """One for each axis of a labelled block, once they are read."""
    ruling: Ruling | None = None

    @property
    def plane(self) -> Plane:
        return self.planes[0]

    @property
    def matrices(self) -> tuple[Side, ...]:
        return tuple(
            s._replace(array=p.matrix) for s, p in zip(self.sides, self.planes, strict=True)
        )

    @property
    def sliced(self) -> tuple[Side, ...]:
        return tuple(
            s._replace(array=p.sliced) for s, p in zip(self.sides, self.planes, strict=True)
        )

    def cell_of(self, index: Index) -> Cell | None:
        """None too for an index of the other side, which may be of another rank."""
        return self.plane.cell_of(index) if len(index) == len(self.plane.source.shape) else None

    @property
    def token_axis(self) -> int | None:
        """The tensor's axis that runs over the vocabulary, or over a prompt."""
        if prompt := self.sides[0].tokens:
            return prompt[0]
        shape = self.plane.source.shape
        fitting = (axis for axis, length in enumerate(shape) if fits(self.tokens, length))
        return next(fitting, None) if len(shape) <= 2 and not self.sides[0].labels else None

    def names_tokens(self, direction: int) -> bool:
        return self.plane.source_axes(direction) == [self.token_axis]

    def token_at(self, index: Index) -> str:
        axis = self.token_axis
        return "" if axis is None or index[axis] >= len(self.tokens) else self.tokens[index[axis]]

    def token(self, direction: int, at: int) -> str:
        """Of a row (direction 0) or a column (1), if they are tokens."""
        cell = (0, at) if direction else (at, 0)
        return self.token_at(self.plane.index_of(cell)) if self.names_tokens(direction) else ""

    def tokens_along(self, direction: int) -> list[str]:
        """Of every row or column; none unless they are tokens."""
        axis, known = self.token_axis, len(self.tokens)
        if axis is None or not self.names_tokens(direction):
            return []
        return [self.tokens[at] if at < known else "" for at in self.plane.sliced.picks[axis]]

    def label_names(self, direction: int) -> list[str]:
        """What labels the rows (direction 0) or the columns (1) of a block."""
        return [name for axis in self._labelled(direction) for name in self.legends[axis].names]

    def label(self, direction: int, at: int | None = None) -> list[int]:
        """A value for each of `label_names`: those of row or column `at`, or else the widest."""
        axes = self._labelled(direction)
        if at is None or not axes:
            return [value for axis in axes for value in self.legends[axis].widest]
        index = self.plane.index_of((0, at) if direction else (at, 0))
        return [value for axis in axes for value in self.legends[axis].rows[index[axis]].tolist()]

    def name(self, direction: int, at: int) -> str:
        """The token or the label of a row or a column, if it has one."""
        label = spelled(self.label_names(direction), self.label(direction, at), " ")
        return label or self.token(direction, at)

    @property
    def held_labels(self) -> str:
        """Those that a slice holds fixed."""
        if not self.legends or self.plane.framing.layout == "kernels":
            return ""
        shown, index = self._labelled(0) + self._labelled(1), self.plane.index_of((0, 0))
        return " ".join(self.legends[a].spell(at) for a, at in enumerate(index) if a not in shown)

    def _labelled(self, direction: int) -> list[int]:
        return self.plane.source_axes(direction) if self.legends else []

    def describe(self, cell: Cell, values: tuple[Value, ...]) -> str:
        """A cell's index, token and exact values."""
        index = self.plane.index_of(cell)
        token = self.token_at(index)
        # With each type's own shortest digits, equal values of two types would look different.
        alike = len({side.array.dtype for side in self.sides[:2]}) == 1
        told = [
            f"{side.title or '='} {text.exact(value, side.array.dtype if alike else None)}"
            for side, value in zip(self.sides, values, strict=False)
        ]
        return "   ".join([text.index(index) + (f" “{token}”" if token else ""), *told])

    def labels_at(self, cell: Cell) -> str:
        index = self.plane.index_of(cell)
        return "  ·  ".join(each.spell(at) for each, at in zip(self.legends, index, strict=False))


def groups_of(
    sides: tuple[Side, ...],
    framing: Framing,
    tokens: tuple[str, ...],
    legends: Mapping[AxisLabels, Legend],
    ruling: Ruling | None = None,
) -> tuple[Group, ...]:
    """One group, or one for each side if their shapes differ. Raises `Error` for a bad slice."""
    tokens = sides[0].tokens[1] if sides[0].tokens else tokens
    ruling = Ruling(sides[0].axes) if sides[0].axes else ruling
    linked = len({side.array.shape for side in sides}) == 1
    if framing.layout is None and any(side.labels for side in sides):
        framing = replace(framing, layout="stacked")  # Its shape may look like a convolution's.
    return tuple(
        Group(
            part,
            tuple(Plane(side.array, framing) for side in part),
            tokens,
            _legends_of(part, legends),
            ruling if part[0] is sides[0] else None,
        )
        for part in ([sides] if linked else [(side,) for side in sides])
    )


def _legends_of(sides: tuple[Side, ...], known: Mapping[AxisLabels, Legend]) -> tuple[Legend, ...]:
    for side in sides:
        found = tuple(known[axis] for axis in side.labels if axis in known)
        if tuple(len(legend.rows) for legend in found) == side.array.shape:
            return found
    return ()
