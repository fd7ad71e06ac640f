"""The counterpart of each value: by the user's rules, by value, and else by its place."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tensorloupe.anatomy.transforms import undo_all
from tensorloupe.comparison.rule_files.rules import FaultyRule, PairRule, Rules
from tensorloupe.comparison.traces.errors import Errors, by_row
from tensorloupe.comparison.traces.flow import Flow, Value
from tensorloupe.comparison.traces.forms import Form, forms_of
from tensorloupe.comparison.traces.likeness import Edge, alike, distance_of
from tensorloupe.comparison.traces.prompts import Prompts
from tensorloupe.comparison.traces.result import How
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import mapped
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray

SURE = 8
"""A resemblance from which two calls are taken for counterparts."""
_LOOK_AHEAD = 16
_LOOSE, _LEAP = 0.05, 12
"""A likeness may be chance from this distance on, if it is so many times that of the inputs."""


@dataclass(eq=False)
class Tie:
    a: Value
    b: Value
    left: Form
    right: Form
    how: How
    takers: tuple[int, int] | None = None
    """If only these calls, which took the two values, say that they belong together."""
    errors: Errors = field(init=False)
    """Measured once all ties are known."""

    @cached_property
    def error(self) -> float:
        return self.errors.median

    @cached_property
    def worst(self) -> float:
        return float(self.errors.against_usual.max())

    def value(self, side: int) -> Value:
        return self.b if side else self.a


class Pairing:
    """Of one pass on each side."""

    def __init__(
        self, a: Flow, b: Flow, prompts: Prompts, rules: Rules, job: Job, forward: "Pairing | None"
    ) -> None:
        self.a, self.b, self.flows, self.prompts = a, b, (a, b), prompts
        self.ties: list[Tie] = []
        """In A's order."""
        self.partners: dict[Value, list[Value]] = defaultdict(list)
        """Of both sides, and with the copies that no tie names."""
        self.used_rules: set[PairRule] = set()
        self._distances: dict[Value, float] = {}
        """From its nearest, for what was paired by value."""
        for rule in rules.pairs:
            self._by_rule(rule)
        if rules.infer:
            self._by_value(alike(a, b, prompts, job))
        self._by_place(rules.infer, forward.modules if forward else {}, job)
        if rules.infer:
            self._over_chance()
            self._by_dropout()
            self._by_order()
            self._by_takers()
        self.ties.sort(key=self._order)
        measured = mapped(by_row, [(tie.left, tie.right) for tie in self.ties], job, threads=True)
        for tie, rows in zip(self.ties, measured, strict=True):
            tie.errors = Errors(*rows)

    def _order(self, tie: Tie) -> tuple[float, int]:
        """A value that is only wrong for the call that took it comes just before that call's."""
        calls = self.a.within(tie.takers[0]) if tie.takers else ()
        made = (v.order for n in calls for v in self.a.outputs(n) if v.maker in calls)
        return max(tie.a.order, min(made, default=0) - 0.5), tie.b.order

    def is_paired(self, value: Value) -> bool:
        return value in self.partners

    @cached_property
    def twins(self) -> dict[int, int]:
        """A's calls that have weights, each with the call of B that gave the same answer."""
        found = {}
        givers = self.b.givers
        for value, calls in self.a.givers.items():
            others = [y for other in self.partners.get(value, ()) for y in givers.get(other, ())]
            for x in calls:
                alike = (y for y in others if self.a.is_leaf(x) == self.b.is_leaf(y))
                same = self.given_the_same(x)
                y = max(alike, key=lambda y: (self.resemblance(x, y), y in same), default=None)
                if y is not None and self.a.weight_count(x) and self.resemblance(x, y) >= SURE:
                    found[x] = y
        return found

    @cached_property
    def modules(self) -> dict[str, str]:
        """The same by name, for the modules that ran once."""
        runs = [Counter(call.module for call in flow.calls) for flow in self.flows]
        names = ((self.a.module(x), self.b.module(y)) for x, y in self.twins.items())
        return {x: y for x, y in names if runs[0][x] == runs[1][y] == 1}

    def resemblance(self, x: int, y: int) -> int:
        one, other = self.a.calls[x], self.b.calls[y]
        counts = self.a.weight_count(x), self.b.weight_count(y)
        # A bias that one side lacks does not make it another module.
        as_heavy = abs(counts[0] - counts[1]) <= 0.05 * max(counts)
        return (
            16 * (one.module == other.module)
            + SURE * (as_heavy and counts[0] > 0)
            + 2 * (one.module.rpartition(".")[2] == other.module.rpartition(".")[2])
            + 2 * (as_heavy and self.a.is_leaf(x) == self.b.is_leaf(y))
            + (one.kind == other.kind)
        )

    def given_the_same(self, x: int) -> list[int]:
        """B's calls that took a counterpart of the first value that A's call took."""
        if not (first := self.a.taken(x)):  # Embeddings take ids alone.
            return self.b.beginners
        others = (other for value in first for other in self.partners.get(value, ()))
        return sorted({y for other in others for y in self.b.takers.get(other, ())})

    def _tie(self, tie: Tie) -> None:
        self.ties.append(tie)
        self._join(tie.a, tie.b)

    def _join(self, a: Value, b: Value) -> None:
        if b not in self.partners[a]:
            self.partners[a].append(b)
            self.partners[b].append(a)

    def _by_rule(self, rule: PairRule) -> None:
        named = [dict(_names(flow)) for flow in self.flows]
        for name, a in named[0].items():
            if b := named[1].get(rule.counterpart(name) or "\0"):
                self.used_rules.add(rule)
                try:
                    arrays = [
                        undo_all((step for step in rule.transforms if step.side == side), v.array)
                        for side, v in (("a", a), ("b", b))
                    ]
                except Error as error:
                    raise FaultyRule(rule, f"for {b.name}: {error}") from None
                if not (forms := self._fitting(*arrays)):
                    left, right = (text.shape(each.shape) for each in arrays)
                    raise FaultyRule(rule, f"{a.name} is {left}, but {b.name} is {right}.")
                if b not in self.partners.get(a, ()):
                    self._tie(Tie(a, b, *forms, "rule"))

    def _by_value(self, edges: Iterable[Edge]) -> None:
        ruled = set(self.partners)
        choices: dict[tuple[Value, str], list[Edge]] = defaultdict(list)
        for edge in edges:
            if edge.a not in ruled and edge.b not in ruled and not self._is_chance(edge):
                self._join(edge.a, edge.b)
                for value in (edge.a, edge.b):
                    self._distances[value] = min(self._distances.get(value, 1.0), edge.distance)
                is_part = edge.left.channels and edge.left.size < edge.a.array.size
                part = edge.left.channels.words if is_part and edge.left.channels else ""
                choices[edge.a, part].append(edge)
        for each in choices.values():
            nearest = min(edge.distance for edge in each) + 1e-7
            edge = min(
                (edge for edge in each if edge.distance <= nearest),
                key=lambda edge: (edge.b.name != edge.a.name, edge.b.order, -edge.left.size),
            )
            self.ties.append(Tie(edge.a, edge.b, edge.left, edge.right, "value"))

    def _is_chance(self, edge: Edge) -> bool:
        """A fused weight's gradient is the sum of several, and is rather like the largest."""
        x, y = edge.a.maker, edge.b.maker
        if x is None or y is None or self.a.run.phase == "forward":
            return False
        counts = self.a.weight_count(x), self.b.weight_count(y)
        are_leaves = self.a.is_leaf(x) and self.b.is_leaf(y)
        return are_leaves and 0 < 1.05 * min(counts) < max(counts)

    def _by_place(self, may_infer: bool, known: Mapping[str, str], job: Job) -> None:
        """Values too far apart to know each other, from calls that must be counterparts."""
        a, b = self.flows
        namesakes = defaultdict(list)
        for y, call in enumerate(b.calls):
            namesakes[call.module].append(y)
        waiting = {name: iter(calls) for name, calls in namesakes.items()}
        named = [next(waiting.get(known.get(c.module, c.module), iter(())), None) for c in a.calls]
        for x, y in zip(a.tops[:1], b.tops[:1], strict=False):
            self._first_fit(a.inputs(x), b.inputs(y))
        for value in job.paced(a.values.values()):
            if self.is_paired(value):
                continue
            ranked = [
                (self.resemblance(x, y), x, y)
                for x in a.givers.get(value, ())
                for y in (named[x], *(self.given_the_same(x) if may_infer else ()))
                if y is not None
            ]
            for score, x, y in sorted(ranked, key=lambda it: (-it[0], it[2])):
                is_plain = score >= 2 and not a.weight_count(x) and not b.weight_count(y)
                theirs = b.outputs(y)[: None if a.calls[x].parent is None else 1]
                if (score >= SURE or is_plain) and self._first_fit([value], theirs):
                    break

    def _over_chance(self) -> None:
        """What a faulty norm gives is rather like what a later one gives on the other side."""
        for x in range(len(self.a.calls)):
            if not (self.a.is_leaf(x) and self.a.weights(x) and self._is_astray(0, x)):
                continue
            for y in self.given_the_same(x):
                if self.resemblance(x, y) >= SURE and self._is_astray(1, y):
                    a, b = self.a.outputs(x)[0], self.b.outputs(y)[0]
                    is_new = b not in self.partners.get(a, ())
                    if is_new and (forms := self._fitting(a.array, b.array)):
                        self._tie(Tie(a, b, *forms, "order"))
                    break

    def _is_astray(self, side: int, call: int) -> bool:
        """Whether its input was matched well, and its output at best with that of another input."""
        flow, other = self.flows[side], self.flows[1 - side]
        given, made = flow.taken(call)[-1:], flow.outputs(call)[:1]
        if not (given and made and self._distances.get(given[0], 1.0) < _LOOSE):
            return False
        if not self.is_paired(made[0]):
            return True
        makers = (v.maker for v in self.partners[made[0]] if v.maker is not None)
        theirs = {value for maker in makers for value in other.taken(maker)[-1:]}
        is_far = self._distances.get(made[0], 0.0) > max(_LOOSE, _LEAP * self._distances[given[0]])
        return is_far and theirs.isdisjoint(self.partners[given[0]])

    def _by_dropout(self) -> None:
        """One that is off hands its input on, so there is no other value for one that is on."""
        for side, flow in enumerate(self.flows):
            for call in filter(flow.is_dropout, range(len(flow.calls))):
                for given, made in zip(flow.inputs(call)[:1], flow.outputs(call), strict=False):
                    if made.maker != call or self._distances.get(made, 1.0) < _LOOSE:
                        continue
                    for tie in [tie for tie in self.ties if tie.value(side) is given][:1]:
                        pair = (tie.a, made) if side else (made, tie.b)
                        is_whole = not (tie.left.channels or tie.right.channels)
                        if is_whole and (forms := self._fitting(*(v.array for v in pair))):
                            self._tie(Tie(*pair, *forms, "order"))

    def _by_takers(self) -> None:
        """A value that only one side has, but gave to a module in place of the other's."""
        for x, y in sorted(self.twins.items()):
            for a, b in zip(self.a.inputs(x)[:1], self.b.inputs(y)[:1], strict=False):
                # What a node of a graph made may be a mere step within the other side's module.
                is_new = any(
                    not self.is_paired(v) and (v.maker is None or not flow.is_leaf(v.maker))
                    for flow, v in ((self.a, a), (self.b, b))
                )
                if is_new and (forms := self._fitting(a.array, b.array)):
                    self._tie(Tie(a, b, *forms, "order", (x, y)))

    def _by_order(self) -> None:
        """Lone values that follow the last pair. Nothing else says what they are."""
        rest = []
        for flow in self.flows:
            values = list(flow.values.values())
            last = max((v.order for v in values if self.is_paired(v)), default=-1)
            rest.append(values[last + 1 :])
        has_lone = any(f.is_lone(v) for f, own in zip(self.flows, rest, strict=True) for v in own)
        if has_lone and not any(self.is_paired(v) for flow in self.flows for v in flow.results):
            self._first_fit(self.a.results, self.b.results)
            if len(rest[0]) == len(rest[1]):
                for a, b in zip(*rest, strict=True):
                    self._first_fit([a], [b])

    def _first_fit(self, own: Iterable[Value], others: list[Value]) -> bool:
        found = False
        for a in own:
            for b in others[:_LOOK_AHEAD]:
                is_free = not (self.is_paired(a) or self.is_paired(b))
                if is_free and (forms := self._fitting(a.array, b.array)):
                    self._tie(Tie(a, b, *forms, "order"))
                    found = True
        return found

    def _fitting(self, *arrays: LazyArray) -> tuple[Form, Form] | None:
        rows = self.prompts.rows or (None, None)
        own, others = (forms_of(*each) for each in zip(arrays, rows, strict=True))
        fits = [(x, y) for x in own for y in others if x.shape == y.shape]
        x, y = own[0], others[0]
        if not fits and x.shape[1] == y.shape[1] and min(x.shape[0], y.shape[0]) == 1:
            return (x.last_row(), y.last_row()) if x.has_tokens or y.has_tokens else None
        if len(fits) > 1:  # The first, unless another is clearly better.
            return fits[int(np.argmin([round(distance_of(*fit) * 2) for fit in fits]))]
        return fits[0] if fits else None


def _names(flow: Flow) -> Iterator[tuple[str, Value]]:
    """A rule names a tensor, or a module for its first output."""
    for call in reversed(range(len(flow.calls))):
        for value in flow.outputs(call)[:1]:
            yield flow.module(call), value
    yield from flow.values.items()
