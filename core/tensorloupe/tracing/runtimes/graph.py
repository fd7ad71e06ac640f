"""The calls of a pass, from the flat list of nodes that a graph's runtime has run."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorloupe.tensor.calls import Call, Port


class Scope(NamedTuple):
    module: str
    """Its whole dotted name."""
    kind: str = "Module"
    turn: int = 0
    """Tells the calls of one module apart, where the graph does."""


class Node(NamedTuple):
    module: str
    kind: str
    scopes: tuple[Scope, ...]
    """The outermost first."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    precision: float = 0.0


@dataclass(eq=False)
class _Unit:
    """A node, or a call of a scope, among others of its level."""

    place: int
    scope: Scope | None
    nodes: list[Node] = field(default_factory=list)
    feeds: set["_Unit"] = field(default_factory=set)


def calls_of(
    nodes: Sequence[Node], kind: str, inputs: Sequence[Port], outputs: Sequence[Port]
) -> tuple[Call, ...]:
    """`nodes` are in the order in which they ran. The rest is about the whole model."""
    uses = Counter(port.tensor for node in nodes for port in node.inputs)
    uses.update(port.tensor for port in outputs)
    calls = [Call("", kind, None, tuple(inputs), tuple(outputs), _coarsest(nodes))]

    def add(inner: Sequence[Node], depth: int, parent: int) -> None:
        for unit in _in_order(_units(inner, depth)):
            if (scope := unit.scope) is None:
                module, op, _, taken, given, precision = unit.nodes[0]
                calls.append(Call(module, op, parent, taken, given, precision))
            else:
                taken, given = _crossing(unit.nodes, uses)
                precision = _coarsest(unit.nodes)
                calls.append(Call(scope.module, scope.kind, parent, taken, given, precision))
                add(unit.nodes, depth + 1, len(calls) - 1)

    add(nodes, 0, 0)
    return tuple(calls)


def numbered(tensors: Sequence[str]) -> tuple[Port, ...]:
    return tuple(Port(str(place), tensor) for place, tensor in enumerate(tensors))


def _coarsest(nodes: Sequence[Node]) -> float:
    return max((node.precision for node in nodes), default=0.0)


def _units(nodes: Sequence[Node], depth: int) -> list[_Unit]:
    """Sorting a graph mixes the nodes of its scopes, so those of one call need not be neighbours.

    A scope is called anew when it takes something that was made from its own output.
    """
    units: list[_Unit] = []
    latest: dict[Scope | None, _Unit] = {}
    makers: dict[str, _Unit] = {}
    for node in nodes:
        scope = node.scopes[depth] if depth < len(node.scopes) else None
        sources = {makers[port.tensor] for port in node.inputs if port.tensor in makers}
        unit = latest.get(scope) if scope else None
        if unit is None or _reaches(unit, sources - {unit}):
            unit = latest[scope] = _Unit(len(units), scope)
            units.append(unit)
        unit.nodes.append(node)
        for source in sources - {unit}:
            source.feeds.add(unit)
        makers.update((port.tensor, unit) for port in node.outputs)
    return units


def _reaches(start: _Unit, goals: set[_Unit]) -> bool:
    seen, waiting = {start}, [start] if goals else []
    while waiting:
        further = waiting.pop().feeds - seen
        if not further.isdisjoint(goals):
            return True
        seen |= further
        waiting += further
    return False


def _in_order(units: Sequence[_Unit]) -> list[_Unit]:
    """Each after all that feed it, and otherwise as they began."""
    needs: defaultdict[_Unit, int] = defaultdict(int)
    for unit in units:
        for fed in unit.feeds:
            needs[fed] += 1
    ready, done = [unit.place for unit in units if not needs[unit]], []
    while ready:
        done.append(unit := units[heapq.heappop(ready)])
        for fed in unit.feeds:
            needs[fed] -= 1
            if not needs[fed]:
                heapq.heappush(ready, fed.place)
    return done


def _crossing(nodes: Sequence[Node], uses: Counter[str]) -> tuple[tuple[Port, ...], ...]:
    """What goes in, and what comes out. Its result is made last, and so is listed first."""
    within = Counter(port.tensor for node in nodes for port in node.inputs)
    made = dict.fromkeys(port.tensor for node in reversed(nodes) for port in node.outputs)
    given = [tensor for tensor in made if uses[tensor] > within[tensor]] or list(made)[:1]
    return numbered([tensor for tensor in within if tensor not in made]), numbered(given)
