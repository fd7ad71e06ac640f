"""Which of a graph's nodes are worth recording, and what each was given."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorloupe.formats.trace.names import place_of
from tensorloupe.formats.trace.writer import TraceWriter
from tensorloupe.tensor.calls import Port
from tensorloupe.tensor.dtypes import Array, Kind, kind_of
from tensorloupe.tracing.runtimes import rounding
from tensorloupe.tracing.runtimes.graph import Node, numbered
from tensorloupe.tracing.runtimes.onnx.scopes import scopes_of
from tensorloupe.tracing.runtimes.weights import Weights

_SHAPES = ("Shape", "Size")
_QUANTIZERS = ("DynamicQuantizeLinear", "QuantizeLinear")
_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")
_QUANTIZING = ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
_ON_CODES = ("QLinear", "QGemm", "QAttention", "MatMulIntegerToFloat")
_INT8_ACCURACY = 4


def inner_graphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _taken(node: Any) -> list[str]:
    """The body of an If or a Loop takes values from outside without listing them."""
    within = (name for graph in inner_graphs(node) for n in graph.node for name in _taken(n))
    return [*filter(None, node.input), *within]


class _Value(NamedTuple):
    """What a value of the graph stands for in the trace."""

    tensors: tuple[str, ...] = ()
    """Itself, or if it is not recorded, what it was made from."""
    weights: tuple[str, ...] = ()
    precision: float = 0.0
    product: int | None = None
    """The node that made it from codes, until it is scaled back to floats."""


class Plan:
    """What the graph alone tells."""

    def __init__(self, graph: Any, inputs: Sequence[str]) -> None:
        self.nodes = _sorted(graph.node)
        self.scopes = scopes_of(self.nodes, [tensor.name for tensor in graph.initializer])
        self.names: list[str] = []
        self.varying = set(inputs)
        """The values that depend on the inputs, if only on their shapes."""
        self.of_values = set(inputs)
        named: set[str] = set()
        for at, node in enumerate(self.nodes):
            is_own = node.name and node.name not in named
            self.names.append(node.name if is_own else f"{node.name or node.op_type}_{at}")
            named.add(self.names[-1])
            if not self.varying.isdisjoint(taken := _taken(node)):
                self.varying.update(filter(None, node.output))
            if node.op_type not in _SHAPES and not self.of_values.isdisjoint(taken):
                self.of_values.update(filter(None, node.output))


def _sorted(nodes: Sequence[Any]) -> list[Any]:
    """onnxruntime takes nodes in any order, and its own optimizer leaves them so."""
    unmade = {name for node in nodes for name in node.output if name}
    done: list[Any] = []
    waiting: dict[str, list[Any]] = {}
    ready = list(reversed(nodes))
    while ready:
        node = ready.pop()
        if lacks := next((name for name in _taken(node) if name in unmade), None):
            waiting.setdefault(lacks, []).append(node)
            continue
        done.append(node)
        unmade.difference_update(node.output)
        ready += reversed([each for name in node.output for each in waiting.pop(name, ())])
    return done


class Recorder:
    """One pass. Codes of activations mean nothing to another model, so quantizing, the integer
    product and scaling back are one call, from floats to floats."""

    def __init__(self, plan: Plan, number: int, writer: TraceWriter, weights: Weights) -> None:
        self._plan, self._number, self._writer, self._weights = plan, number, writer, weights
        self._known: dict[str, _Value] = {}
        self._stored: dict[str, str] = {}

    def given(self, name: str, slot: str, values: Array) -> Port:
        tensor = self._writer.add(f"{place_of(self._number, 'forward', '')}/{slot}", values)
        self._known[name], self._stored[name] = _Value((tensor,)), tensor
        return Port(slot, tensor)

    def result(self, name: str, values: Array) -> Port:
        """A constant, or codes, have not been stored yet."""
        tensor = self._stored.get(name)
        return Port(name, tensor) if tensor else self.given(name, name, values)

    def nodes(self, arrays: Mapping[str, Array]) -> Iterator[Node]:
        for at, node in enumerate(self._plan.nodes):
            taken = [self._value(name) for name in _taken(node)]
            merged = _Value(
                tuple(dict.fromkeys(tensor for value in taken for tensor in value.tensors)),
                tuple(dict.fromkeys(name for value in taken for name in value.weights)),
                max((value.precision for value in taken), default=0.0),
                next((value.product for value in taken if value.product is not None), None),
            )
            if (passed := self._passed_on(at, merged, arrays)) is not None:
                self._known.update(passed)
                continue
            own = at if merged.product is None else merged.product
            module, scopes = self._plan.names[own], self._plan.scopes[own]
            outputs = [name for name in node.output if _is_kept(arrays.get(name))]
            self._weights.use(module, merged.weights)
            op = self._plan.nodes[own].op_type
            inside = [scopes[-1].module] if scopes else []
            label = ".".join([*inside, module.rpartition("/")[2] or op])
            place = place_of(self._number, "forward", label)
            for slot, name in enumerate(outputs):
                ending = "output" if len(outputs) == 1 else f"output.{slot}"
                self._stored[name] = self._writer.add(f"{place}/{ending}", arrays[name])
                self._known[name] = _Value((self._stored[name],))
            made = numbered([self._stored[name] for name in outputs])
            precision = max(merged.precision, _precision(node, arrays))
            yield Node(module, op, scopes, numbered(merged.tensors), made, precision)

    def _is_scaled(self, name: str) -> bool:
        return any(n.op_type == "DequantizeLinear" and name in n.input for n in self._plan.nodes)

    def _value(self, name: str) -> _Value:
        return self._known.get(name) or _Value(weights=(name,))

    def _passed_on(
        self, at: int, merged: _Value, arrays: Mapping[str, Array]
    ) -> dict[str, _Value] | None:
        """What the outputs stand for, if the node is no call of its own."""
        node = self._plan.nodes[at]
        op, outputs = node.op_type, [name for name in node.output if name]
        first = arrays.get(outputs[0]) if outputs else None
        if self._plan.varying.isdisjoint(outputs):
            return {} if op == "Constant" else dict.fromkeys(outputs, merged)
        if op in _SHAPES:
            return dict.fromkeys(outputs, _Value())
        if self._plan.of_values.isdisjoint(outputs) and first is not None and _is_shape(first):
            return dict.fromkeys(outputs, _Value())
        if op in _QUANTIZERS and (values := arrays.get(node.input[0])) is not None:
            scale = arrays.get(outputs[1] if op == _QUANTIZERS[0] else node.input[1])
            step = rounding.INT8
            if scale is not None and scale.size == 1:
                step = rounding.relative_step(values, scale.item())
            codes = self._value(node.input[0])._replace(precision=step)
            return dict.fromkeys(outputs, _Value()) | {outputs[0]: codes}
        is_codes = first is not None and first.dtype in (np.int8, np.uint8)
        if op in _INTEGER_PRODUCTS or (op == "Gather" and is_codes and self._is_scaled(outputs[0])):
            return {outputs[0]: merged._replace(product=at)}
        is_scale = not merged.tensors and self._plan.of_values.issuperset(outputs)
        if is_scale or (op == "Cast" and merged.product is not None):
            return dict.fromkeys(outputs, merged)
        if not any(_is_kept(arrays.get(name)) for name in outputs):  # Such as a sequence.
            return dict.fromkeys(outputs, merged)
        return None


def _is_kept(values: Array | None) -> bool:
    return values is not None and kind_of(values.dtype) is not Kind.OTHER


def _is_shape(values: Array) -> bool:
    """Positions, masks and rotary tables come from shapes too, but are more than a list."""
    return values.size < 2 or (values.ndim < 2 and kind_of(values.dtype) is not Kind.FLOAT)


def _precision(node: Any, arrays: Mapping[str, Array]) -> float:
    values = arrays.get(node.input[0]) if node.input else None
    if node.op_type.startswith(_ON_CODES):
        return rounding.INT8
    if values is None or not values.size:
        return 0.0
    if node.op_type in _QUANTIZING:
        span = float(np.maximum(values.max(), 0) - np.minimum(values.min(), 0))
        return rounding.relative_step(values, span / 255)
    given = {attribute.name: attribute.i for attribute in node.attribute}
    if node.op_type == "MatMulNBits" and given.get("accuracy_level") == _INT8_ACCURACY:
        return rounding.step_in_blocks(values, given.get("block_size") or 32)
    return 0.0
