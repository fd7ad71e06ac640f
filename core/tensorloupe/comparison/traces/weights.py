"""Whether the weights of two modules explain why they answered otherwise."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorloupe.comparison.traces import sketches
from tensorloupe.comparison.traces.flow import Flow, Value
from tensorloupe.comparison.traces.pairing import Pairing, Tie
from tensorloupe.comparison.traces.result import Cause
from tensorloupe.comparison.traces.sketches import Known
from tensorloupe.tensor.text import percent

_LEVER = 300
"""A weight's difference explains an error of at most so many times itself."""


class Blame(NamedTuple):
    a: int | None
    b: int | None
    """Calls. None is the model itself."""
    cause: Cause
    reason: str = ""
    """A sentence on the inputs or the weights."""
    weights_known: bool = True
    skipped: str = ""
    """A sentence, if one side left a module out."""
    is_final: bool = True
    """Not if the code is blamed only because nothing else was found."""


def by_weights(pairing: Pairing, x: int, y: int, tie: Tie, agreeing: set[Value]) -> Blame:
    flows = pairing.flows
    spans = flows[0].within(x), flows[1].within(y)
    held = [_known(flow, span) for flow, span in zip(flows, spans, strict=True)]
    for side, flow in enumerate(flows):
        is_opaque = not held[side] and any(map(flow.weights, spans[side]))
        if is_opaque or flow.is_lone(tie.value(side)):
            return Blame(x, y, "operation", weights_known=False, is_final=False)
    namesakes = {weight.name: weight for weight in held[1]}
    doubt = ""
    for side, flow in enumerate(flows):
        for weight in held[side]:
            twin = None if side else namesakes.get(weight.name)
            if twin is None and not _may_matter(flow, weight, tie.value(side), agreeing):
                continue
            rivals = [twin] if twin else held[1 - side]
            if (near := sketches.nearest(weight, rivals)) is None:
                if flow.is_leaf(weight.call) and weight.norm and rivals:
                    lack = f"{'AB'[1 - side]} has nothing in place of {weight.name}."
                    return Blame(x, y, "weights", lack)
                continue
            one, other = (near.other, weight) if side else (weight, near.other)
            tolerance = _tolerance(one, other)
            if near.distance <= tolerance:
                if sketches.is_transposed(flows[0], one, flows[1], other, tolerance):
                    reason = f"B's {other.name} has the same values, but transposed."
                    return Blame(one.call, other.call, "weights", reason)
            elif any(sketches.is_reordered(weight, rival, tolerance) for rival in rivals):
                doubt = f"The values of {weight.name} are in another order in {'AB'[1 - side]}."
                if flows[0].is_leaf(x) and flows[1].is_leaf(y):
                    return Blame(x, y, "weights", doubt)
            elif _LEVER * near.distance >= min(max(tie.error, tie.worst), 1.0):
                return _changed(flows, one, other, near.distance)
    return Blame(x, y, "operation", doubt, is_final=False)


def _known(flow: Flow, calls: range) -> list[Known]:
    once = {flow.module(call): call for call in reversed(calls)}
    own = (sketches.known(flow, call, flow.weights(call)) for call in sorted(once.values()))
    return [weight for each in own for weight in each]


def _tolerance(one: Known, other: Known) -> float:
    return 3 * max(one.precision, other.precision)


def _changed(flows: Sequence[Flow], one: Known, other: Known, distance: float) -> Blame:
    """A weight that the other side has elsewhere was misplaced, or a module was left out."""
    everything = [_known(flow, range(len(flow.calls))) for flow in flows]

    def copies(weight: Known, side: int) -> list[Known]:
        alike = (each for each in everything[side] if each.size == weight.size)
        apart = ((each, sketches.distance(weight, each)) for each in alike)
        return [each for each, d in apart if d is not None and d <= _tolerance(weight, each)]

    for side, (lost, early) in enumerate([(one, other), (other, one)]):
        later = [each for each in copies(early, side) if each.call > lost.call]
        if later and not copies(lost, 1 - side) and len(copies(early, 1 - side)) == 1:
            flow = flows[side]
            around = list(flow.around(lost.call))
            depth = next((n for n, c in enumerate(around) if later[0].call in flow.within(c)), 0)
            skipped = flow.module(around[max(depth - 1, 0)])
            theirs = list(flows[1 - side].around(early.call))
            steps = list(flow.around(later[0].call)).index(around[depth]) if depth else 0
            calls = around[depth], theirs[min(steps, len(theirs) - 1)]
            reason = f"Only {'AB'[side]} runs {skipped}."
            return Blame(calls[side], calls[1 - side], "operation", skipped=reason)
    reason = f"{one.name} differs by about {percent(distance)}."
    if len(elsewhere := copies(other, 0)) == 1:
        reason += f" In B it has the values of A's {elsewhere[0].name}."
    return Blame(one.call, other.call, "weights", reason)


def _may_matter(flow: Flow, weight: Known, fault: Value, agreeing: set[Value]) -> bool:
    """Not if a module around it answered well, or ran only later."""
    for call in flow.around(weight.call):
        if fault.maker in flow.within(call):
            break
        if any(v in agreeing or v.order > fault.order for v in flow.outputs(call)[:1]):
            return False
    return True
