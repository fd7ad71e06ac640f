"""The chosen tensor or pair, framed for the views."""

from dataclasses import dataclass

from tensorloupe.formats import tokens as vocabulary
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Value
from tensorloupe.tensor.planes import Cell, Framing, Plane
from tensorloupe.tensor.regions import Index
from tensorloupe_app.gui.models.sheet import Side


@dataclass(frozen=True, eq=False)
class Group:
    """Sides of one shape, which share a zoom and a cursor."""

    sides: tuple[Side, ...]
    planes: tuple[Plane, ...]
    tokens: tuple[str, ...] = ()

    @property
    def plane(self) -> Plane:
        return self.planes[0]

    @property
    def matrices(self) -> tuple[Side, ...]:
        return tuple(
            s._replace(array=p.matrix) for s, p in zip(self.sides, self.planes, strict=True)
        )

    @property
    def token_axis(self) -> int | None:
        """The tensor's axis that runs over the vocabulary."""
        shape = self.plane.source.shape
        fitting = (
            axis for axis, length in enumerate(shape) if vocabulary.fits(self.tokens, length)
        )
        return next(fitting, None) if len(shape) <= 2 else None

    def names_tokens(self, direction: int) -> bool:
        return self.plane.source_axes(direction) == [self.token_axis]

    def token_at(self, index: Index) -> str:
        axis = self.token_axis
        return "" if axis is None or index[axis] >= len(self.tokens) else self.tokens[index[axis]]

    def token(self, direction: int, at: int) -> str:
        """Of a row (direction 0) or a column (1), if they are tokens."""
        cell = (0, at) if direction else (at, 0)
        return self.token_at(self.plane.index_of(cell)) if self.names_tokens(direction) else ""

    def describe(self, cell: Cell, values: tuple[Value, ...]) -> str:
        """A cell's index, token and exact values."""
        index = self.plane.index_of(cell)
        token = self.token_at(index)
        told = [
            f"{side.title or '='} {text.exact(value, side.array.dtype)}"
            for side, value in zip(self.sides, values, strict=False)
        ]
        return "   ".join([text.index(index) + (f" “{token}”" if token else ""), *told])


def groups_of(
    sides: tuple[Side, ...], framing: Framing, tokens: tuple[str, ...]
) -> tuple[Group, ...]:
    """One group, or one for each side if their shapes differ. Raises `Error` for a bad slice."""
    linked = len({side.array.shape for side in sides}) == 1
    return tuple(
        Group(part, tuple(Plane(side.array, framing) for side in part), tokens)
        for part in ([sides] if linked else [(side,) for side in sides])
    )
