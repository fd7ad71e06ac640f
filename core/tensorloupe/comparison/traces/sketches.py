"""Whether two sets of weights are the same, however they are transposed, fused or reordered.

The sums along an axis are random projections of a difference, so they tell its norm.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from tensorloupe.comparison.traces.bands import precision_of
from tensorloupe.comparison.traces.flow import Flow
from tensorloupe.comparison.traces.forms import channel_choices
from tensorloupe.tensor.calls import Sketch
from tensorloupe.tensor.dtypes import Array, as_reals


class Known(NamedTuple):
    """A weight whose sums could be read."""

    call: int
    name: str
    sketch: Sketch
    norm: float
    lines: tuple[Array, ...]
    """The sums of its rows and of its columns. A vector has only itself."""

    @property
    def size(self) -> int:
        return prod(self.sketch.shape)

    @property
    def precision(self) -> float:
        return max(self.sketch.error, precision_of(self.sketch.dtype))


class Nearest(NamedTuple):
    other: Known
    distance: float
    """Relative."""


def known(flow: Flow, call: int, sketches: Sequence[Sketch]) -> Iterator[Known]:
    for sketch in sketches:
        entries = [
            flow.snapshot.entries.get(n or "") for n in (sketch.row_sums, sketch.column_sums)
        ]
        if sketch.norm is not None and all(entries) and prod(sketch.shape) > 1:
            sums = (as_reals(entry.array.values()).reshape(-1) for entry in entries if entry)
            name = ".".join(filter(None, (flow.module(call), sketch.name)))
            yield Known(call, name, sketch, sketch.norm, tuple(s for s in sums if s.size > 1))


def held_by(flow: Flow, calls: range) -> list[Known]:
    once = {flow.module(call): call for call in reversed(calls)}
    own = (known(flow, call, flow.weights(call)) for call in sorted(once.values()))
    return [weight for each in own for weight in each]


def tolerance_of(x: Known, y: Known) -> float:
    return 3 * max(x.precision, y.precision)


def agree(x: Known, y: Known) -> bool:
    return bool(fits(x, y))


def nearest(weight: Known, others: Sequence[Known]) -> Nearest | None:
    """None if no other could be the same weight, a part of it, or fused from it."""
    found = [Nearest(other, d) for other in others if (d := distance(weight, other)) is not None]
    return min(found, key=lambda it: it.distance, default=None)


def distance(x: Known, y: Known) -> float | None:
    return min((d for d in _distances(x, y) if d is not None), default=None)


def fits(x: Known, y: Known) -> set[int]:
    """How the one lies in the other, as numbers that rise with its place in a fused weight."""
    tolerance = tolerance_of(x, y)
    return {n for n, d in enumerate(_distances(x, y)) if d is not None and d <= tolerance}


def _distances(x: Known, y: Known) -> list[float | None]:
    if len(x.lines) != len(y.lines) or not x.lines:
        return []
    if x.size == y.size:
        return [_apart(x, lines) for lines in (y.lines, y.lines[::-1])]
    if x.size > y.size:
        x, y = y, x
    return [
        _relative(line, fused[choice.picks], x.norm)
        for line, across in zip(x.lines, x.lines[::-1], strict=True)
        for fused, its in zip(y.lines, y.lines[::-1], strict=True)
        if line.size < fused.size and (len(x.lines) == 1 or across.size == its.size)
        for choice in channel_choices(fused.size, line.size)
    ]


def is_reordered(x: Known, y: Known, tolerance: float) -> bool:
    """Rows in another order leave the sums of the columns as they were, and their own as a set."""
    x, y = sorted((x, y), key=lambda each: each.size)
    for u, v in product(x.lines, y.lines):
        if u.size == v.size and _relative(u, v, x.norm) <= tolerance:
            return True
        parts = [v] if u.size == v.size else [v[c.picks] for c in channel_choices(v.size, u.size)]
        # Sorted, any two samples of one distribution are rather alike.
        if any(_relative(np.sort(u), np.sort(p), x.norm) <= min(tolerance, 5e-3) for p in parts):
            return True
    return False


def is_transposed(x: Known, y: Known, is_turned: bool | None, tolerance: float) -> bool:
    """Whether a square weight lies the other way round than its kind of module wants it."""
    if len(x.lines) != 2 or x.lines[0].size != x.lines[1].size or is_turned is None:
        return False
    return (_apart(x, y.lines[::-1] if is_turned else y.lines) or 0.0) > tolerance


def outputs_first(flow: Flow, weight: Known) -> bool | None:
    """As modules of the same kind show it, if they have one matrix and that is not square."""
    kind = flow.calls[weight.call].kind
    for place, call in enumerate(flow.calls):
        for value in flow.outputs(place)[:1] if call.kind == kind else ():
            width = value.array.shape[-1] if value.array.shape else 1
            shapes = [each.shape for each in flow.weights(place) if len(each.shape) == 2]
            is_plain = len(shapes) == 1 and flow.is_leaf(place)
            if is_plain and len(set(shapes[0])) == 2 and width in shapes[0]:
                return width == shapes[0][0]
    return True if kind == "Linear" else None


def _apart(x: Known, lines: Sequence[Array]) -> float | None:
    if [line.size for line in x.lines] != [line.size for line in lines]:
        return None
    return max(_relative(u, v, x.norm) for u, v in zip(x.lines, lines, strict=True))


def _relative(u: Array, v: Array, norm: float) -> float:
    """Where errors share a sign, as those of one factor do, they add up as the values do."""
    with np.errstate(all="ignore"):
        apart, scale = float(np.linalg.norm(u - v)), max(norm, float(np.linalg.norm(u)))
    if np.isnan(apart):
        return 0.0 if np.array_equal(u, v, equal_nan=True) else np.inf
    return apart / scale if scale else float(apart > 0)
