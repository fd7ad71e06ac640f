"""From the first pair that is too far apart to the modules at fault, and the cause."""

from collections import defaultdict
from collections.abc import Sequence

from tensorloupe.comparison.traces.bands import Judged
from tensorloupe.comparison.traces.flow import Flow, Value
from tensorloupe.comparison.traces.forms import Form
from tensorloupe.comparison.traces.pairing import SURE, Pairing, Tie
from tensorloupe.comparison.traces.prompts import first_taker, other_inputs
from tensorloupe.comparison.traces.weights import Blame, by_weights
from tensorloupe.tensor.text import quantity

_EARLY = 24
"""What a pass is given shows within so many pairs, which is the first layer."""


def blame(pairing: Pairing, found: Sequence[Judged], place: int) -> Blame:
    a, b = pairing.flows
    tie, prompts = found[place].tie, pairing.prompts
    is_forward = a.run.phase == "forward"
    if prompts.other_tokens and is_forward:
        return Blame(first_taker(a), first_taker(b), "inputs", prompts.other_tokens)
    if tie.a.maker is None or tie.b.maker is None:
        return Blame(None, None, "inputs")
    if is_forward and (reason := _other_models(pairing)):
        return Blame(None, None, "weights", reason)
    if is_forward and (dropout := _dropout(pairing, tie)):
        return dropout
    agreeing = _agreeing(pairing, found[:place])
    makers = tie.a.maker, tie.b.maker
    if tie.takers:  # The code that went wrong lies between where one was made and where it went.
        agreeing -= {value for value in (tie.a, tie.b) if len(pairing.partners[value]) == 1}
        makers = _between(pairing, tie.takers, makers)
    x, y = _modules(pairing, tie, makers, agreeing)
    if not is_forward:
        return Blame(x, y, "operation")
    weights = by_weights(pairing, x, y, tie, agreeing)
    if weights.is_final:
        return _level(pairing, weights, agreeing)
    is_early = len({each.tie.b for each in found[:place]}) < _EARLY
    if reason := (prompts.unequal if is_early else "") or other_inputs(a, b, x, y):
        return Blame(x, y, "inputs", reason)
    return weights


def _dropout(pairing: Pairing, tie: Tie) -> Blame | None:
    """Held against the other side's dropout, or the module in which that would run."""
    for side, (flow, other) in enumerate([pairing.flows, pairing.flows[::-1]]):
        call, value = tie.value(side).maker, tie.value(1 - side)
        if call is None or not flow.is_dropout(call):
            continue
        if other.is_dropout(value.maker):
            return Blame(tie.a.maker, tie.b.maker, "operation", sign="Dropout is on in both.")
        if value in (v for given in flow.inputs(call) for v in pairing.partners.get(given, ())):
            around = (n for n in other.around(value.maker) if not other.is_leaf(n))
            its = next(filter(other.is_dropout, other.takers.get(value, ())), next(around, None))
            x, y = (its, call) if side else (call, its)
            return Blame(x, y, "operation", sign=f"Dropout is on in {'AB'[side]}: call eval().")
    return None


def _level(pairing: Pairing, at: Blame, agreeing: set[Value]) -> Blame:
    """Where one side keeps many weights in one module, the other's is the one around its own."""
    if at.a is None or at.b is None or at.sign or pairing.resemblance(at.a, at.b) >= SURE:
        return at
    a, b = pairing.flows
    x, y = at.a, at.b
    if _matrices(b, y) > max(_matrices(a, x), 1) or not b.is_leaf(y):
        peers = [call for call in a.around(x) if pairing.resemblance(call, y) >= SURE]
        x = _given_well(a, peers or list(a.around(x)), agreeing)
    elif _matrices(a, x) > max(_matrices(b, y), 1) or not a.is_leaf(x):
        peers = [call for call in b.around(y) if pairing.resemblance(x, call) >= SURE]
        y = _given_well(b, peers or list(b.around(y)), agreeing)
    return at._replace(a=x, b=y)


def _matrices(flow: Flow, call: int) -> int:
    return sum(len(each.shape) > 1 for each in flow.weights(call))


def _other_models(pairing: Pairing) -> str:
    one, other = (sum(map(flow.weight_count, flow.tops)) for flow in pairing.flows)
    if any(tie.how == "value" for tie in pairing.ties) or one == other or not (one and other):
        return ""
    return (
        f"these are runs of other models, with {quantity(one)} and {quantity(other)} weights "
        "and no value alike."
    )


def _agreeing(pairing: Pairing, before: Sequence[Judged]) -> set[Value]:
    """A fused value agrees only if all of its parts do."""
    covered: dict[Value, int] = defaultdict(int)
    for tie in (each.tie for each in before if each.standing != "harmless"):
        for value, form in ((tie.a, tie.left), (tie.b, tie.right)):
            whole = Form(form.base, form.axes).shape[1]
            covered[value] += 1 + 1000 * form.shape[1] // whole
        for copy in pairing.partners[tie.a]:
            if copy is not tie.b and copy.array.size == tie.b.array.size:
                covered[copy] = covered[tie.b]
    return {value for value, thousandths in covered.items() if thousandths > 900}


def _between(pairing: Pairing, takers: tuple[int, int], makers: tuple[int, int]) -> tuple[int, int]:
    """On each side, the calls around the taker up to the one that holds the maker too."""
    spans = []
    for flow, taker, maker in zip(pairing.flows, takers, makers, strict=True):
        around = list(flow.around(taker))
        last = next((n for n, call in enumerate(around) if maker in flow.within(call)), 0)
        spans.append(around[1 : last + 1] or [maker])
    own, theirs = spans
    if len(own) < len(theirs):
        return own[-1], max(theirs, key=lambda y: pairing.resemblance(own[-1], y))
    return max(own, key=lambda x: pairing.resemblance(x, theirs[-1])), theirs[-1]


def _modules(
    pairing: Pairing, tie: Tie, makers: tuple[int, int], agreeing: set[Value]
) -> tuple[int, int]:
    a, b = pairing.flows
    own, theirs = list(a.around(makers[0])), list(b.around(makers[1]))
    inner = _given_well(a, own, agreeing), _given_well(b, theirs, agreeing)
    if a.is_lone(tie.a):
        return inner
    room = 2 * max(a.weight_count(inner[0]), b.weight_count(inner[1]))
    for x in own[own.index(inner[0]) :]:
        others = pairing.given_the_same(x) if _is_given_well(a, x, agreeing) else []
        others = [y for y in others if _is_given_well(b, y, agreeing)]
        y = next((y for y in theirs if y in others), None)
        # The value may have been paired with a later layer's.
        if y is None and not b.is_lone(tie.b):
            sure = (
                y for y in others if pairing.resemblance(x, y) >= SURE and _differs(b, y, agreeing)
            )
            y = max(sure, key=lambda y: pairing.resemblance(x, y), default=None)
        if y is not None:
            # Where the two are built otherwise, each side's own module says more than a large one.
            return (x, y) if a.weight_count(x) <= room or x == inner[0] else inner
    return inner


def _given_well(flow: Flow, calls: Sequence[int], agreeing: set[Value]) -> int:
    return next((call for call in calls if _is_given_well(flow, call, agreeing)), calls[-1])


def _is_given_well(flow: Flow, call: int, agreeing: set[Value]) -> bool:
    inputs = flow.inputs(call)
    return all(value in agreeing for value in (inputs if flow.is_leaf(call) else inputs[:1]))


def _differs(flow: Flow, call: int, agreeing: set[Value]) -> bool:
    return not any(value in agreeing for value in flow.outputs(call)[:1])
