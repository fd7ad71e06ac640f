"""A value as a matrix with a row for each token, and the ways in which its channels may be laid."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import permutations
from math import prod
from typing import NamedTuple

import numpy as np

from tensorloupe.comparison.traces.prompts import Rows
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.regions import Region, regions_of_run, whole

_READ_WHOLE = 1 << 18
_MOST_PARTS = 16
_MOST_AXES = 6
_HEAD_WIDTHS = range(4, 257, 2)
_USUAL_HEAD_WIDTHS = (8, 16, 32, 64, 96, 128, 256)


class Channels(NamedTuple):
    """Some channels of a value, in some order."""

    picks: Array
    words: str
    """To follow a side's name, such as `A's channels 0 to 63`."""


class Form(LazyArray):
    """`axes` of the base make the rows, and the others the channels."""

    __slots__ = ("axes", "base", "channels", "has_tokens", "kept")

    def __init__(
        self,
        base: LazyArray,
        axes: tuple[int, ...],
        kept: Array | None = None,
        channels: Channels | None = None,
        *,
        has_tokens: bool = False,
    ) -> None:
        rows = prod(base.shape[axis] for axis in axes)
        width = channels.picks.size if channels else base.size // rows
        super().__init__(base.dtype, (rows if kept is None else kept.size, width))
        self.base, self.axes, self.kept, self.channels = base, axes, kept, channels
        self.has_tokens = has_tokens

    def cut(self, channels: Channels) -> "Form":
        return Form(self.base, self.axes, self.kept, channels, has_tokens=self.has_tokens)

    def last_row(self) -> "Form":
        last = np.array([self.shape[0] - 1]) if self.kept is None else self.kept[-1:]
        return Form(self.base, self.axes, last, self.channels)

    def rows(self, wanted: Array) -> Array:
        places = wanted if self.kept is None else self.kept[wanted]
        lengths = tuple(self.base.shape[axis] for axis in self.axes)
        breaks = np.flatnonzero(np.diff(places) != 1) + 1
        if self.base.size <= _READ_WHOLE and breaks.size:
            values = self._block(whole(lengths))[places]
        else:
            parts = [
                self._block(region)
                for run in np.split(places, breaks)
                for region in regions_of_run(lengths, int(run[0]), int(run[-1]) + 1)
            ]
            values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return values.take(self.channels.picks, 1) if self.channels else values

    def _block(self, spans: Region) -> Array:
        region = list(whole(self.base.shape))
        for axis, span in zip(self.axes, spans, strict=True):
            region[axis] = span
        others = (axis for axis in range(len(region)) if axis not in self.axes)
        values = self.base.values(tuple(region)).transpose((*self.axes, *others))
        return values.reshape(prod(map(len, spans)), -1)

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        rows, columns = region
        values = self.rows(np.arange(rows.start, rows.stop, rows.step))
        return values[:, columns.start : columns.stop : columns.step]

    @property
    def backing(self) -> Backing:
        return self.base.backing._replace(resident=False)


def forms_of(array: LazyArray, rows: Rows | None) -> list[Form]:
    """The likeliest first."""
    axes = [axis for axis, length in enumerate(array.shape) if length > 1]
    if rows and (found := list(_by_token(array, axes, rows))):
        return found
    # Images have their channels first or last, and heads stand before or after the positions.
    choices = [tuple(other for other in axes if other != axis) for axis in reversed(axes)] or [()]
    if 2 < len(axes) <= _MOST_AXES:
        choices += [(axis,) for axis in axes[:-1]]
        choices += [(axes[0], axis) for axis in axes[1:-1]]
    return [Form(array, each) for each in dict.fromkeys(choices)]


def _by_token(array: LazyArray, axes: list[int], rows: Rows) -> Iterator[Form]:
    total = rows.batch * rows.length
    kept = None if np.array_equal(rows.kept, np.arange(total)) else rows.kept
    wanted = tuple(length for length in (rows.batch, rows.length) if length > 1)
    for lengths in dict.fromkeys([wanted, (total,)]):
        for choice in permutations(axes[:_MOST_AXES], len(lengths)):
            if tuple(array.shape[axis] for axis in choice) == lengths:
                yield Form(array, choice, kept, has_tokens=True)
    if kept is not None and rows.kept.size > 1:  # Some runtimes take the padding out.
        for axis in axes:
            if array.shape[axis] == rows.kept.size:
                yield Form(array, (axis,), has_tokens=True)


@lru_cache(maxsize=256)
def channel_choices(width: int, wanted: int) -> tuple[Channels, ...]:
    """How a value of `width` channels may hold one of `wanted`."""
    every = np.arange(width)
    if wanted == width:
        return tuple(_interleaved(Channels(every, "")))
    if not wanted < width <= _MOST_PARTS * wanted:
        return ()
    starts = range(0, width - wanted + 1, wanted)
    found = [
        Channels(every[start : start + wanted], f"channels {start:,} to {start + wanted - 1:,}")
        for start in sorted({*starts, *(width - wanted - start for start in starts)})
    ]
    found += [each for part in found for each in _interleaved(part, _USUAL_HEAD_WIDTHS)]
    parts, rest = divmod(width, wanted)
    for head in (1, *_HEAD_WIDTHS):
        if not rest and head < wanted and not wanted % head:
            grouped = every.reshape(-1, parts, head)
            found += (
                Channels(
                    grouped[:, part].reshape(-1),
                    f"part {part + 1} of {parts} in each {parts * head} channels",
                )
                for part in range(parts if parts <= 3 else 1)
            )
    return tuple(found)


def _interleaved(part: Channels, widths: Iterable[int] = _HEAD_WIDTHS) -> Iterator[Channels]:
    """Some rotate neighbouring channels together, and some the two halves of a head."""
    for head in widths:
        if not part.picks.size % head:
            words = f"{part.words or 'channels'}, interleaved in heads of {head}"
            yield Channels(part.picks.reshape(-1, head // 2, 2).swapaxes(1, 2).reshape(-1), words)
