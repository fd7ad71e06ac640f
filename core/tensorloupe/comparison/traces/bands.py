"""The error that each pair may have, and the first pair that has more.

Error grows through a healthy model, so a value is held against the error of what it was computed
from, with the precision of the types on the way as a floor.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tensorloupe.comparison.traces.errors import blocks
from tensorloupe.comparison.traces.flow import Flow, Value
from tensorloupe.comparison.traces.pairing import Pairing, Tie
from tensorloupe.comparison.traces.result import Standing
from tensorloupe.engine.job import Job
from tensorloupe.tensor.dtypes import BFLOAT16, convert, dtype_name

_GROWTH = 12
"""Healthy modules stay under 7, and faults that matter begin near 20."""
_GROWTH_OF_ONE = 40
"""The same for the worst token."""
_UNRELATED = 0.6
_ANY = 1e30
_KINKED = ("relu", "maxpool")
_FLOAT32 = 1e-6
"""Sums in another order differ by several of its steps."""
_WINDOW = 16
_CARRIED = 0.15
_ROUTED = ("expert", "moe", "router")


class Band(NamedTuple):
    expected: float
    worst: float
    """What is expected of the worst token."""
    steps: int = 0
    """The weights that were applied since a value was last compared."""

    @property
    def limit(self) -> float:
        return _limit(self.expected * self.leeway, _GROWTH)

    @property
    def leeway(self) -> float:
        return max(1.0, math.sqrt(self.steps) / 2)

    def holds(self, tie: Tie) -> bool:
        return tie.error <= self.limit and tie.worst <= self.limit_of_one

    @property
    def limit_of_one(self) -> float:
        return 2 * _limit(self.worst * self.leeway, _GROWTH_OF_ONE / 2)


def _limit(expected: float, growth: float) -> float:
    return min(growth * expected, max(3 * expected, _UNRELATED))


class Judged(NamedTuple):
    tie: Tie
    band: Band
    standing: Standing


def judged(pairing: Pairing, floors: Sequence[Mapping[str, float]], job: Job) -> list[Judged]:
    """`floors` has, for each side, an error that a module brings with it from the forward pass."""
    sides = [_Side(flow, floor) for flow, floor in zip(pairing.flows, floors, strict=True)]
    found: list[Judged] = []
    has_parted = False
    for place, tie in enumerate(pairing.ties):
        job.check()
        band = _widest([side.band(tie.value(n)) for n, side in enumerate(sides)])
        band = _widened(pairing, tie, band, sides[0])
        standing: Standing = "rounding" if tie.worst else "identical"
        if has_parted:
            standing = "changed" if tie.worst else standing
        elif (
            not band.holds(tie)
            and not _is_noise(tie, band, found)
            and not _is_rerouted(pairing, tie, band)
        ):
            standing = "harmless" if _is_undone(pairing, place, band) else "apart"
            has_parted = standing == "apart"
        if standing != "harmless":
            for n, side in enumerate(sides):
                side.measured(tie.value(n), tie)
        found.append(Judged(tie, band, standing))
    return found


def _widened(pairing: Pairing, tie: Tie, band: Band, side: "_Side") -> Band:
    flow, maker = pairing.a, tie.a.maker
    if flow.run.phase == "backward":
        # At a ReLU's kink, the least error turns a gradient on or off. That hits single tokens,
        # and attention then spreads a little of it over all.
        return Band(max(band.expected, band.worst / _GROWTH_OF_ONE), _ANY, band.steps)
    if maker is not None and flow.is_leaf(maker) and not flow.weights(maker):
        # An activation that is mostly shut keeps its input's error, in a far smaller output.
        size = max((side.sizes.get(source, 0.0) for source in tie.a.sources), default=0.0)
        gain = size / (3 * tie.errors.usual_norm or math.inf)
        if gain > 1:
            gain = min(gain, _GROWTH)
            return Band(gain * band.expected, gain * band.worst, band.steps)
    return band


def _widest(bands: Sequence[Band]) -> Band:
    return Band(*(max(each) for each in zip(*bands, strict=True)))


class _Side:
    def __init__(self, flow: Flow, floors: Mapping[str, float]) -> None:
        self._flow, self._floors = flow, floors
        self._measured: dict[Value, Band] = {}
        self.sizes: dict[Value, float] = {}
        self._hidden_type = _hidden_type(flow)

    def measured(self, value: Value, tie: Tie) -> None:
        own, self.sizes[value] = Band(tie.error, tie.worst), tie.errors.usual_norm
        self._measured[value] = _widest([own, self._measured.get(value, own)])

    def band(self, value: Value) -> Band:
        """From the nearest values before it that were compared."""
        bands, seen, waiting = [], {value}, [value]
        steps = 0
        while waiting:
            step = waiting.pop()
            floor = self._floor(step)
            bands.append(Band(floor, floor))
            steps += step.maker is not None and bool(self._flow.weights(step.maker))
            for source in step.sources:
                if source not in seen:
                    seen.add(source)
                    if source in self._measured:
                        bands.append(self._measured[source])
                    else:
                        waiting.append(source)
        return _widest(bands)._replace(steps=steps)

    def _floor(self, value: Value) -> float:
        floor = max(precision_of(dtype_name(value.array.dtype)), self._hidden_type)
        carried = self._floors.get(self._flow.module(value.maker), 0.0)
        if value.maker is None:
            return max(floor, carried)
        call = self._flow.calls[value.maker]
        if any(word in call.kind.lower() for word in _KINKED):  # Such a share of them flips.
            carried = max(carried, math.sqrt(carried) / 4)
        weights = (max(w.error, precision_of(w.dtype)) for w in self._flow.weights(value.maker))
        return max(floor, call.precision / 2, carried, *weights)


@cache
def precision_of(type_name: str) -> float:
    """The relative error of one rounding. Nothing for a type that is not a plain float."""
    if not type_name.startswith(("float", "bfloat")) or type_name not in np.sctypeDict:
        return 0.0
    step = float(ml_dtypes.finfo(np.dtype(type_name)).eps) / 2
    return step if step > _FLOAT32 else 16 * step


def _hidden_type(flow: Flow) -> float:
    """People widen values to float32 as they save them. The low bits still tell."""
    lone = [v for v in flow.values.values() if flow.is_lone(v) and v.array.dtype == np.float32]
    heads = [v.array.run(0, min(v.array.size, 64)) for v in lone[:: len(lone) // 32 + 1]]
    for dtype in (BFLOAT16, np.dtype(np.float16)):
        exact = sum(np.array_equal(convert(each, dtype).astype(np.float32), each) for each in heads)
        if 2 * exact > len(heads):
            return precision_of(dtype_name(dtype))
    return 0.0


def _is_noise(tie: Tie, band: Band, before: Sequence[Judged]) -> bool:
    """Terms that cancel, as in the gradient of a norm's sum, leave nothing but their rounding."""
    sizes = [j.tie.errors.usual_norm for j in before[-_WINDOW:] if j.tie.a in tie.a.sources]
    largest = float((tie.errors.norms + tie.errors.distances).max())
    return bool(sizes) and tie.error > _UNRELATED / 2 and largest < band.expected * max(sizes)


def _is_rerouted(pairing: Pairing, tie: Tie, band: Band) -> bool:
    """In a narrow type, a token whose experts nearly tie may go to another."""
    if tie.error > band.limit or band.expected < 100 * _FLOAT32 or math.isinf(tie.worst):
        return False
    flow, maker = pairing.a, tie.a.maker
    calls = (flow.calls[n] for n in (() if maker is None else flow.within(maker)))
    return any(word in (c.module + c.kind).lower() for c in calls for word in _ROUTED)


def _is_undone(pairing: Pairing, place: int, band: Band) -> bool:
    """Whether the difference is gone in what follows, as that of a folded scale is."""
    first = last = pairing.ties[place]
    few = first.error <= band.limit

    def is_back(tie: Tie) -> bool:
        floor = max(precision_of(dtype_name(side.dtype)) for side in (tie.left, tie.right))
        own = _widest([band, Band(floor, floor, _WINDOW)])
        error, was, level = (
            (tie.worst, first.worst, own.worst) if few else (tie.error, first.error, own.expected)
        )
        return own.holds(tie) and error <= max(2 * level, was / 10)

    for side, flow in enumerate(pairing.flows):  # A norm would hide a scale, but no matrix does.
        takers = [n for n in flow.takers.get(first.value(side), ()) if flow.is_leaf(n)]
        if takers and all(any(len(w.shape) > 1 for w in flow.weights(n)) for n in takers):
            made = {value for n in takers for value in flow.outputs(n)}
            ties = [tie for tie in pairing.ties[place:] if tie.value(side) in made]
            if {tie.value(side) for tie in ties} == made and not few and all(map(is_back, ties)):
                return True
    for group in _sequels(pairing, place):
        if still := [tie for tie in group if not is_back(tie)]:
            last = still[0]
        else:
            return not any(_is_carried(last, tie) for tie in group[:4])
    return False


def _sequels(pairing: Pairing, place: int) -> Iterator[list[Tie]]:
    """Groups of later pairs, through each of which all of a pair's effect must pass."""
    tie, later = pairing.ties[place], pairing.ties[place + 1 :]
    has_given = False
    for side, flow in enumerate(pairing.flows):
        by_value = defaultdict(list)
        for each in later:
            by_value[each.value(side)].append(each)
        for call in flow.around(tie.value(side).maker):
            if 2 * len(flow.within(call)) > len(flow.calls):
                break
            if group := [each for value in flow.outputs(call)[:1] for each in by_value[value]]:
                has_given = True
                yield group
        if has_given:
            return
    # Without modules to go by, a long enough run of values will do. Copies count once.
    fresh = list({each.b: each for each in later[: 8 * _WINDOW] if each.b is not tie.b}.values())
    start = bisect_right([each.a.order for each in fresh], tie.a.order)
    for at in range(start, min(start + _WINDOW, len(fresh))):
        yield fresh[at : at + _WINDOW]


def _is_carried(before: Tie, after: Tie) -> bool:
    """A residual stream drowns a difference, but still has it."""
    if before.left.shape != after.left.shape:
        return False
    cosines = []
    pairs = zip(blocks(before.left, before.right), blocks(after.left, after.right), strict=True)
    with np.errstate(all="ignore"):
        for (a, b), (c, d) in pairs:
            x, y = b - a, d - c
            cosines.append(np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y)))
    errors = before.errors.against_usual
    each = np.nan_to_num(np.concatenate(cosines))
    telling = each[errors >= errors.max() / 4] if errors.size == each.size else each
    return bool(
        np.median(telling) > max(_CARRIED, 3 / math.sqrt(before.left.shape[1] * telling.size))
    )
