"""Laying a tensor of any rank out as a matrix, and finding the way between their indices."""

from dataclasses import dataclass, replace
from math import log, prod
from typing import Literal, TypeAlias

from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import View, reshape, select, transpose
from tensorloupe.tensor.regions import Index, Shape, ravel, unravel, whole
from tensorloupe.tensor.slicing import Key

Layout: TypeAlias = Literal["slice", "stacked", "kernels"]
Cell: TypeAlias = tuple[int, int]

_LARGEST_KERNEL = 32
# With so few input channels, one row of kernels for each output would be a thin strip.
_FEW_INPUTS = 4


@dataclass(frozen=True, slots=True)
class Framing:
    """Which part of a tensor is shown, and how. Axes are those left by `key`."""

    key: Key = ()
    layout: Layout | None = None
    """For rank 3 and above. None picks the one that fits."""
    axes: tuple[int, int] | None = None
    """The rows and columns of a slice."""
    position: Index = ()
    """Where a slice lies along every axis."""


class Plane:
    """A tensor as a matrix. Rank 1 is one row, and a scalar one cell."""

    def __init__(self, array: LazyArray, framing: Framing) -> None:
        self.source = array
        # A view of its own, so that indices lead back to `array` even if that is a view too.
        own = View(array, whole(array.shape), range(len(array.shape)), array.shape)
        self.sliced = select(own, framing.key)
        shape = self.sliced.shape
        self.framing = framing = _resolved(framing, shape)
        self._shape, self._rows, self._columns = _arrangement(framing, shape)
        self._position = framing.position if framing.layout == "slice" else (0,) * len(self._shape)

        shown = self._rows + self._columns
        key = tuple(slice(None) if a in shown else at for a, at in enumerate(self._position))
        arranged = reshape(self.sliced, self._shape)
        sides = prod(self._lengths(self._rows)), prod(self._lengths(self._columns))
        if arranged.size:
            arranged = transpose(select(arranged, key), [sorted(shown).index(a) for a in shown])
        else:
            sides = 0, 0
        self.matrix = (
            select(arranged, None)
            if len(shown) == 1 and arranged.size
            else reshape(arranged, sides)
        )

    @property
    def is_line(self) -> bool:
        return len(self.sliced.shape) == 1

    @property
    def group(self) -> Cell:
        """The size of the tiles that the matrix falls into, such as kernels."""
        if self.framing.layout == "kernels":
            inner = self._lengths(self._rows[1:]), self._lengths(self._columns[-1:])
            return prod(inner[0]), prod(inner[1])
        return 1, 1

    def index_of(self, cell: Cell) -> Index:
        """The tensor's index of a cell."""
        index = list(self._position)
        for axes, at in zip((self._rows, self._columns), cell, strict=True):
            for axis, part in zip(axes, unravel(at, self._lengths(axes)), strict=True):
                index[axis] = part
        return self.sliced.to_base(unravel(ravel(tuple(index), self._shape), self.sliced.shape))

    def cell_of(self, index: Index) -> Cell | None:
        """The cell of one of the tensor's indices, or None if it is not on this plane."""
        local = self.sliced.from_base(index)
        if local is None:
            return None
        at = unravel(ravel(local, self.sliced.shape), self._shape)
        row, column = (
            ravel(tuple(at[axis] for axis in axes), self._lengths(axes))
            for axes in (self._rows, self._columns)
        )
        return (row, column) if self.index_of((row, column)) == index else None

    def label(self, direction: int, at: int) -> str:
        """What to write beside row (direction 0) or column (1) `at`: its indices in the tensor."""
        axes = self.source_axes(direction)
        index = self.index_of((0, at) if direction else (at, 0))
        return ",".join(str(index[axis]) for axis in axes)

    def source_axes(self, direction: int) -> list[int]:
        """The tensor's axes that label the rows (direction 0) or the columns (1)."""
        axes = self._columns if direction else self._rows
        if self.framing.layout == "kernels":
            channels = _channel_axes(self.sliced.shape) or (0, 1)
            wrapped = len(self._shape) > len(self.sliced.shape)
            axes = () if direction and wrapped else (channels[direction],)
        return [base for axis in axes if (base := self.sliced.axes[axis]) is not None]

    def framing_that_shows(self, index: Index) -> Framing:
        """This framing, changed no more than it takes to bring `index` onto the plane."""
        local = self.sliced.from_base(index)
        return Framing(position=index) if local is None else replace(self.framing, position=local)

    def _lengths(self, axes: tuple[int, ...]) -> Shape:
        return tuple(self._shape[axis] for axis in axes)


def layouts_for(shape: Shape) -> tuple[Layout, ...]:
    """The layouts that suit a shape, the most fitting first."""
    if len(shape) < 3:
        return ()
    channels = _channel_axes(shape)
    if channels is None:
        return "slice", "stacked"
    # 8 × 512 × 256 may be a Keras Conv1D, but is more often the matrices of 8 experts or heads.
    if channels == (2, 1) and shape[0] > 4 and shape[0] % 2 == 0:
        return "slice", "stacked", "kernels"
    return "kernels", "slice", "stacked"


def _channel_axes(shape: Shape) -> tuple[int, int] | None:
    """The output and input axes, if the shape is a convolution's in torch's or in Keras's order."""
    rank = len(shape)
    if rank not in (3, 4, 5) or 0 in shape:
        return None
    for axes, space in (((0, 1), shape[2:]), ((rank - 1, rank - 2), shape[:-2])):
        if max(space) <= min(_LARGEST_KERNEL, shape[axes[0]]) and (axes[0] == 0 or max(space) > 1):
            return axes
    return None


def _resolved(framing: Framing, shape: Shape) -> Framing:
    """`framing` with every choice made, and any that does not fit `shape` replaced."""
    rank, layouts = len(shape), layouts_for(shape)
    if not layouts:
        return Framing(framing.key)
    layout = framing.layout if framing.layout in layouts else layouts[0]
    axes = framing.axes
    if axes is None or max(axes) >= rank or axes[0] == axes[1]:
        row, column = sorted(sorted(range(rank), key=lambda axis: shape[axis] > 1)[-2:])
        axes = row, column
    given = framing.position if len(framing.position) == rank else (0,) * rank
    position = tuple(max(min(at, n - 1), 0) for at, n in zip(given, shape, strict=True))
    return Framing(framing.key, layout, axes, position)


def _arrangement(framing: Framing, shape: Shape) -> tuple[Shape, tuple[int, ...], tuple[int, ...]]:
    """A shape for the same values, and which of its axes run along the rows and the columns."""
    every = tuple(range(len(shape)))
    if framing.layout == "slice" and framing.axes:
        return shape, framing.axes[:1], framing.axes[1:]
    if framing.layout != "kernels" or not (channels := _channel_axes(shape)):
        return shape, every[:-1], every[-1:]
    outputs, inputs = channels
    space = tuple(axis for axis in every if axis not in channels)
    if outputs != 0 or shape[inputs] > _FEW_INPUTS:
        return shape, (outputs, *space[:-1]), (inputs, space[-1])

    def misfit(across: int) -> float:
        """How far so many outputs to a row are from a picture twice as wide as high."""
        width, height = across * shape[1] * shape[-1], shape[0] // across * prod(shape[2:-1])
        return abs(log(width / (2 * height)))

    across = min((n for n in range(1, min(shape[0], 256) + 1) if shape[0] % n == 0), key=misfit)
    wrapped = (shape[0] // across, across, *shape[1:])
    return wrapped, (0, *(axis + 1 for axis in space[:-1])), (1, 2, space[-1] + 1)
