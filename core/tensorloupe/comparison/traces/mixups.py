"""Matrices that both modules have, but in each other's places."""

import re
from collections.abc import Sequence
from itertools import combinations, product
from typing import NamedTuple

from tensorloupe.anatomy.names.reading import role_of
from tensorloupe.anatomy.names.vocabulary import Role
from tensorloupe.comparison.traces.flow import Flow
from tensorloupe.comparison.traces.sketches import Known, fits, held_by, is_reordered, tolerance_of

_OF_ONE_SHAPE = (Role.QUERY, Role.KEY, Role.VALUE, Role.OUTPUT, Role.GATE, Role.UP)
_REORDERED = -1


class Mixup(NamedTuple):
    one: Known
    other: Known
    """What B has in its place."""
    reason: str


def by_role(own: Sequence[Known], theirs: Sequence[Known]) -> Mixup | None:
    """Two whose names say that they have changed places, as with `w1` and `w3`."""
    named = {role_of(each.name): each for each in _matrices(theirs)}
    for one, two in combinations(_matrices(own), 2):
        first, second = role_of(one.name), role_of(two.name)
        if first != second and {first, second} <= named.keys() & _OF_ONE_SHAPE:
            other = named[first]
            if _ways(one, named[second]) and _ways(two, other) and not _ways(one, other):
                return Mixup(one, other, f"B's {other.name} has the values of A's {two.name}.")
    return None


def by_layer(
    flows: Sequence[Flow], calls: Sequence[int], held: Sequence[Sequence[Known]]
) -> Mixup | None:
    """One that another layer has under another name, in another part, or the other way round."""
    usual = [held_by(flow, _peer(flow, call)) for flow, call in zip(flows, calls, strict=True)]
    names = [[[_unnumbered(w.name) for w in side] for side in each] for each in (held, usual)]
    if names[0] != names[1]:
        return None
    for (one, u), (other, v) in product(*map(zip, held, usual)):
        ways = _ways(u, v) if len(u.lines) == 2 else set()
        if ways and ways.isdisjoint(_ways(one, other)) and any(_ways(one, w) for w in held[1]):
            reason = f"B has the values of {one.name}, but not as it has those of {u.name}."
            return Mixup(one, other, reason)
    return None


def crossed(own: Sequence[Known], theirs: Sequence[Known]) -> str:
    """A sentence if a fused weight has two in the other order, which its code may well expect."""
    for (one, two), fused in product(combinations(_matrices(own), 2), _matrices(theirs)):
        if one.size == two.size < fused.size:
            first, second = fits(one, fused), fits(two, fused)
            if first and second and min(first) > min(second):
                return f"B's {fused.name} has {two.name} before {one.name}."
    return ""


def _matrices(weights: Sequence[Known]) -> list[Known]:
    return [each for each in weights if len(each.lines) == 2]


def _ways(x: Known, y: Known) -> set[int]:
    if found := fits(x, y):
        return found
    return {_REORDERED} if x.size == y.size and is_reordered(x, y, tolerance_of(x, y)) else set()


def _peer(flow: Flow, call: int) -> range:
    """The calls of the same module in the layer before, or else in the next."""
    own = flow.module(call)
    others = (n for n in range(len(flow.calls)) if flow.module(n) != own)
    peers = [n for n in others if _unnumbered(flow.module(n)) == _unnumbered(own)]
    peers = [n for n in peers if n < call][-1:] or peers
    return flow.within(peers[0]) if peers else range(0)


def _unnumbered(name: str) -> str:
    return re.sub(r"\d+", "", name, count=1)
