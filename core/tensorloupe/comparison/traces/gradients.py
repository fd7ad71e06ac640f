"""What a backward pass shows beside its values: the weights' gradients, and where the flow ends."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorloupe.comparison.traces import sketches
from tensorloupe.comparison.traces.bands import Band, Judged
from tensorloupe.comparison.traces.flow import Flow
from tensorloupe.comparison.traces.pairing import Pairing
from tensorloupe.tensor.text import percent

_LAST = 8
_VANISHED = 1e-3
"""A gradient this small beside its module's others is rounding, as that of the keys' bias is."""
_NARROW = 1e-4
"""More is never expected of float32."""
_OUTLIERS = 0.01


class Fault(NamedTuple):
    a: str
    b: str
    error: float
    expected: float
    sign: str
    order: int
    """The last of A's values that came before it."""


def carried_errors(pairing: Pairing, found: Sequence[Judged]) -> list[dict[str, float]]:
    """For each side, the largest error that each module worked with in the forward pass."""
    floors: list[dict[str, float]] = [defaultdict(float), defaultdict(float)]
    ties = [each.tie for each in found if each.standing != "harmless"]
    for own in floors:  # The loss is computed from the last values.
        own[""] = max((tie.error for tie in ties[-_LAST:]), default=0.0)
    for tie in ties:
        for side, flow in enumerate(pairing.flows):
            value = tie.value(side)
            makers = list(flow.around(value.maker))[:2]
            for call in (*makers, *flow.takers.get(value, ())):
                floors[side][flow.module(call)] = max(floors[side][flow.module(call)], tie.error)
    return floors


def faults(
    forward: Pairing, backward: Pairing, found: Sequence[Judged], floors: Mapping[str, float]
) -> Iterator[Fault]:
    """In the order in which gradients flow."""
    a, b = backward.flows
    theirs = {call.module: place for place, call in enumerate(b.calls)}
    errors = {each.tie.a: each for each in found if each.standing != "harmless"}
    for x, call in enumerate(a.calls):
        y = theirs.get(forward.modules.get(call.module, "\0"))
        given = [errors[value] for value in a.inputs(x) if value in errors]
        if y is not None and given and call.gradients:
            # A sum over the tokens is ruled by the largest of them.
            levels = (max(each.tie.worst, each.band.expected) for each in given)
            expected = max(floors.get(call.module, 0.0), *levels)
            for error, sign in _unequal(a, x, b, y, expected):
                order = max(each.tie.a.order for each in given)
                yield Fault(call.module, b.module(y), error, expected, sign, order)
    yield from _stopped(forward, backward)


def _unequal(a: Flow, x: int, b: Flow, y: int, expected: float) -> Iterator[tuple[float, str]]:
    own, theirs = (list(sketches.known(f, n, f.calls[n].gradients)) for f, n in ((a, x), (b, y)))
    for gradient in own:
        if not (near := sketches.nearest(gradient, theirs)):
            continue
        limit = Band(max(expected, gradient.precision, near.other.precision), 0.0).limit
        least = max(_VANISHED, expected) * max(each.norm for each in own)
        is_off = near.distance > limit and max(gradient.norm, near.other.norm) > least
        if is_off and expected > _NARROW and _without_outliers(gradient, near) <= limit:
            continue
        if is_off and not sketches.is_reordered(gradient, near.other, limit):
            off = percent(near.distance)
            yield near.distance, f"The gradient of {gradient.name} differs by about {off}."


def _without_outliers(gradient: sketches.Known, near: sketches.Nearest) -> float:
    """A gain's gradient has its input as a factor, so a few huge channels swell their rounding."""
    if len(gradient.lines) != 1 or gradient.size != near.other.size:
        return near.distance
    squares = np.sort((gradient.lines[0] - near.other.lines[0]) ** 2)
    if not np.isfinite(near.distance) or not squares.any():
        return near.distance
    kept = squares[: squares.size - math.ceil(_OUTLIERS * squares.size)]
    return near.distance * math.sqrt(kept.sum() / squares.sum())


def _stopped(forward: Pairing, backward: Pairing) -> Iterator[Fault]:
    """The last module that gradients reach on one side only; of several, the outermost."""
    reached = [{call.module for call in flow.calls} for flow in backward.flows]
    a, b = forward.flows
    for x, y in sorted(forward.twins.items(), key=lambda twins: (-a.ends[twins[0]], twins[0])):
        names = a.module(x), b.module(y)
        if (names[0] in reached[0]) != (names[1] in reached[1]) and all(reached):
            side = int(names[0] in reached[0])
            sign = (
                f"In {'AB'[side]}, no gradient enters it: look for a detach or no_grad, "
                "at its end or just after it, or for frozen weights."
            )
            yield Fault(*names, 1.0, 0.0, sign, len(backward.a.values))
            return
