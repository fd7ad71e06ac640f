"""Whether the weights of two modules explain why they answered otherwise."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from tensorloupe.comparison.traces import mixups, sketches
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
    sign: str = ""
    """A sentence, if the fault is plain, as when one side left a module out."""
    is_final: bool = True
    """Not if the code is blamed only because nothing else was found."""


def by_weights(pairing: Pairing, x: int, y: int, tie: Tie, agreeing: set[Value]) -> Blame:
    flows = pairing.flows
    spans = flows[0].within(x), flows[1].within(y)
    held = [sketches.held_by(flow, span) for flow, span in zip(flows, spans, strict=True)]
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
            tolerance = sketches.tolerance_of(weight, near.other)
            if near.distance > tolerance:  # Among strangers, the nearest is a matter of chance.
                free = [each for each in rivals if not _has_copy(each, held[side])]
                kin = [each for each in free if each.sketch.name == weight.sketch.name]
                near = sketches.nearest(weight, kin) or sketches.nearest(weight, free) or near
            one, other = (near.other, weight) if side else (weight, near.other)
            if near.distance <= tolerance:
                if sketches.is_transposed(
                    one, other, _is_turned(flows, one, other, held), tolerance
                ):
                    reason = f"B's {other.name} has the same values, but transposed."
                    return Blame(one.call, other.call, "weights", reason)
            elif any(sketches.is_reordered(weight, rival, tolerance) for rival in rivals):
                doubt = f"The values of {weight.name} are in another order in {'AB'[1 - side]}."
                if flows[0].is_leaf(x) and flows[1].is_leaf(y):
                    return Blame(x, y, "weights", doubt)
            elif _LEVER * near.distance >= min(max(tie.error, tie.worst), 1.0):
                return _changed(flows, one, other, near.distance)
    if moved := mixups.by_role(*held) or mixups.by_layer(flows, (x, y), held):
        return Blame(moved.one.call, moved.other.call, "weights", moved.reason)
    return Blame(x, y, "operation", doubt or mixups.crossed(*held), is_final=False)


def _has_copy(weight: Known, others: Sequence[Known]) -> bool:
    return any(each.size == weight.size and sketches.agree(weight, each) for each in others)


def _is_turned(
    flows: Sequence[Flow], one: Known, other: Known, held: Sequence[Sequence[Known]]
) -> bool | None:
    """Whether B's kind of module wants a matrix the other way round than A's does."""
    ways = sketches.outputs_first(flows[0], one), sketches.outputs_first(flows[1], other)
    if None not in ways:
        return ways[0] != ways[1]
    kinds = flows[0].calls[one.call].kind, flows[1].calls[other.call].kind
    oblong = {
        u.sketch.shape != v.sketch.shape
        for u, v in product(*held)
        if (flows[0].calls[u.call].kind, flows[1].calls[v.call].kind) == kinds
        and u.size == v.size
        and len(set(u.sketch.shape)) == len(u.sketch.shape) == 2
        and sketches.agree(u, v)
    }
    return oblong.pop() if len(oblong) == 1 else None


def _changed(flows: Sequence[Flow], one: Known, other: Known, distance: float) -> Blame:
    """A weight that the other side has elsewhere was misplaced, or a module was left out."""
    everything = [sketches.held_by(flow, range(len(flow.calls))) for flow in flows]

    def copies(weight: Known, side: int) -> list[Known]:
        return [each for each in everything[side] if _has_copy(weight, [each])]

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
            return Blame(calls[side], calls[1 - side], "operation", sign=reason)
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
