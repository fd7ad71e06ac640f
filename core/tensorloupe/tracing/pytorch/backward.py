"""Backward passes: for each call, the gradients that enter it and those that it gives."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from tensorloupe.live.probe.hooks import Hook, Module
from tensorloupe.live.probe.tensors import Tensor, torch
from tensorloupe.tensor.arrays.foreign import as_array
from tensorloupe.tensor.calls import Port
from tensorloupe.tracing.ledger import Draft, Ledger, Stage
from tensorloupe.tracing.pytorch.edges import End, Window, edges_out, end_of, next_number
from tensorloupe.tracing.pytorch.values import digest_of, readable
from tensorloupe.tracing.pytorch.weights import joined


class Start(NamedTuple):
    """The graph as a call found it."""

    inputs: dict[str, End]
    number: int
    claimed: set[tuple[int, int]]
    """The edges to weights that calls within it have taken for theirs."""


@dataclass(eq=False)
class _Gradient:
    """One that a call is waiting for. It holds no node, since nodes hold it."""

    call: Draft
    side: Literal["output", "input", "weight"]
    slot: str
    place: int
    parts: int = 0


@dataclass
class _Run:
    """One `backward()`, which may reach into several forward passes."""

    stages: dict[Stage, Stage] = field(default_factory=dict)
    mirrors: dict[Draft, Draft] = field(default_factory=dict)
    sums: dict[_Gradient, tuple[Tensor, int]] = field(default_factory=dict)
    done: set[_Gradient] = field(default_factory=set)
    ports: dict[_Gradient, Port] = field(default_factory=dict)
    names: dict[Hashable, str] = field(default_factory=dict)


def start_of(inputs: Sequence[tuple[str, Tensor]]) -> Start:
    ends = {slot: end_of(tensor) for slot, tensor in inputs if tensor.requires_grad}
    return Start(ends, next_number(), set())


class Gradients:
    """Hooks on autograd's nodes, which only look.

    A module's own backward hooks would not do: they add nodes, and forbid changes in place.
    """

    def __init__(self, ledger: Ledger, guard: Callable[[Hook], Hook]) -> None:
        self._ledger, self._guard = ledger, guard
        self._handles: list[Any] = []
        self._run: _Run | None = None

    def follow(
        self, call: Draft, module: Module, start: Start, outputs: Sequence[tuple[str, Tensor]]
    ) -> None:
        """As the call ends."""
        ends = {slot: end_of(tensor) for slot, tensor in outputs if tensor.grad_fn is not None}
        if not ends:
            return
        for place, (slot, end) in enumerate(ends.items()):
            self._at(end, _Gradient(call, "output", slot, place, 1), start, len(ends) == 1)
        inputs: dict[Hashable, list[tuple[_Gradient, Window | None]]] = {}
        handed_on = {end.key for end in ends.values()}
        for place, (slot, end) in enumerate(start.inputs.items()):
            gradient = _Gradient(call, "input", slot, place)
            if end.key in handed_on:
                gradient.parts = 1
                self._at(end, gradient, start, False)
            else:
                inputs.setdefault(end.key, []).append((gradient, None))
                inputs.setdefault(end.base_key, []).append((gradient, end.window))
        weights = {
            id(tensor): _Gradient(call, "weight", joined(name), place)
            for place, (name, tensor) in enumerate(module.named_parameters())
        }
        self._leaving(ends, start, inputs, weights)

    def _leaving(
        self,
        ends: Mapping[str, End],
        start: Start,
        inputs: Mapping[Hashable, Sequence[tuple[_Gradient, Window | None]]],
        weights: Mapping[int, _Gradient],
    ) -> None:
        for node, index, key, weight in edges_out([e.node for e in ends.values()], start.number):
            is_in_place = type(node).__name__ == "CopySlices" and index == 0
            takers = [taker for taker in inputs.get(key, ()) if taker[1] is None or is_in_place]
            mark = node._sequence_nr(), index
            if weight is not None and weight in weights and mark not in start.claimed:
                start.claimed.add(mark)
                takers.append((weights[weight], None))
            for gradient, window in takers:
                gradient.parts += 1
                hook = partial(self._take, gradient, index, window)
                self._handles.append(node.register_hook(self._guard(hook)))

    def _at(self, end: End, gradient: _Gradient, start: Start, is_alone: bool) -> None:
        """Take all that flows into a tensor. A view that was changed in place has only its base."""
        points: list[tuple[Any, Window | None]] = [(end.key, None)]
        if end.base is not None:
            is_own = end.base._sequence_nr() >= start.number
            if is_own and is_alone and end.is_all_of_base:
                points.clear()
            if is_own or end.is_all_of_base:
                points.append((end.base_key, end.window))
        for (node, index), window in points:
            hook = partial(self._take, gradient, index, window)
            self._handles.append(node.register_prehook(self._guard(hook)))

    def _take(
        self, gradient: _Gradient, index: int, window: Window | None, given: Sequence[Any], *_: Any
    ) -> None:
        if self._run is None:
            self._run = _Run()
            torch().autograd.Variable._execution_engine.queue_callback(self._guard(self.settle))
        run = self._run
        if gradient in run.done:
            return
        total, count = run.sums.pop(gradient, (None, 0))
        if given[index] is not None and (part := readable(given[index])) is not None:
            part = window.cut(part) if window else part
            # autograd may add to a gradient in place, once it has been handed on.
            kept = part if count + 1 == gradient.parts else part.clone()
            total = kept if total is None else total + part
        if count + 1 < gradient.parts:
            run.sums[gradient] = total, count + 1
        elif total is not None:
            self._store(run, gradient, total)

    def _store(self, run: _Run, gradient: _Gradient, values: Tensor) -> None:
        run.done.add(gradient)
        mirror, array, slot = self._mirror(run, gradient.call), as_array(values), gradient.slot
        if gradient.side == "weight":
            mirror.gradients.append(self._ledger.writer.sketch(mirror.place, slot, array))
            return
        # Calls see one gradient in tensors of their own, so it is known by its values.
        if (digest := digest_of(array)) not in run.names:
            leaf = gradient.side + ("" if slot in ("", gradient.side) else f".{slot}")
            run.names[digest] = self._ledger.keep(f"{mirror.place}/grad_{leaf}", array)
        run.ports[gradient] = Port(slot or "0", run.names[digest])

    def _mirror(self, run: _Run, call: Draft) -> Draft:
        """The backward call. autograd works from the newest node to the oldest, hence its rank."""
        if call not in run.mirrors:
            if call.stage not in run.stages:
                run.stages[call.stage] = Stage(call.stage.number, "backward")
                self._ledger.stages.append(run.stages[call.stage])
            stage, rank = run.stages[call.stage], tuple(-place for place in call.rank)
            parent = self._mirror(run, call.parent) if call.parent else None
            mirror = Draft(stage, call.module, call.kind, parent, call.repeat, rank)
            mirror.precision = call.precision
            stage.drafts.append(mirror)
            run.mirrors[call] = mirror
        return run.mirrors[call]

    def settle(self) -> None:
        """As a backward pass ends. Sums are still open where not all of their parts were needed."""
        if (run := self._run) is None:
            return
        for gradient, (total, _) in run.sums.items():
            if total is not None:
                self._store(run, gradient, total)
        self.break_off()
        for mirror in run.mirrors.values():
            mirror.ended = True
            self._ledger.count(mirror)

    def break_off(self) -> None:
        """Keep what is whole of a backward pass that did not come to its end."""
        run, self._run = self._run, None
        if run is not None:
            for gradient in sorted(run.ports, key=lambda gradient: gradient.place):
                mirror = run.mirrors[gradient.call]
                ports = mirror.inputs if gradient.side == "output" else mirror.outputs
                ports.append(run.ports[gradient])
            for mirror in run.mirrors.values():
                mirror.gradients.sort(key=lambda sketch: sketch.name, reverse=True)

    def detach(self) -> None:
        while self._handles:
            self._handles.pop().remove()
