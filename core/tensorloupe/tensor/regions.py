"""Shapes, regions and positions."""

from collections.abc import Iterator
from math import prod
from types import EllipsisType
from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = tuple[int, ...]
Region: TypeAlias = tuple[range, ...]
"""One ascending range for each axis."""


def whole(shape: Shape) -> Region:
    return tuple(map(range, shape))


def extent(region: Region) -> Shape:
    return tuple(map(len, region))


def as_key(region: Region) -> tuple[slice | EllipsisType, ...]:
    """The numpy index of a region. The ellipsis keeps a 0-d array from becoming a scalar."""
    return (*(slice(span.start, span.stop, span.step) for span in region), ...)


def row_major_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for length in reversed(shape):
        strides.append(step)
        step *= max(length, 1)
    return tuple(reversed(strides))


def unravel(position: int, shape: Shape) -> Index:
    """The index of the value at a row-major position."""
    index = []
    for length in reversed(shape):
        position, rest = divmod(position, length)
        index.append(rest)
    return tuple(reversed(index))


def ravel(index: Index, shape: Shape) -> int:
    """The row-major position of an index."""
    position = 0
    for at, length in zip(index, shape, strict=True):
        position = position * length + at
    return position


def regions_of_run(shape: Shape, start: int, stop: int) -> Iterator[Region]:
    """The few regions that hold the row-major positions from `start` to `stop`, in order."""
    if start >= stop:
        return
    if not shape:
        yield ()
        return
    inner = shape[1:]
    size = prod(inner)
    while start < stop:
        row, offset = divmod(start, size)
        if offset == 0 and stop - start >= size:
            yield (range(row, stop // size), *whole(inner))
            start = stop // size * size
        else:
            end = min(stop - row * size, size)
            for part in regions_of_run(inner, offset, end):
                yield (range(row, row + 1), *part)
            start = row * size + end


def earliest(first: int | None, second: int | None) -> int | None:
    """The lower of two positions, either of which may be missing."""
    return second if first is None else first if second is None else min(first, second)
