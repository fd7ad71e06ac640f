"""The tensors that graphs hold, and the node that first uses each."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import joined, surviving
from tensorloupe.formats.common.protobuf import Field, Repeated, Wire
from tensorloupe.formats.onnx import types
from tensorloupe.formats.onnx.tensors import Tensors
from tensorloupe.tensor.snapshot import Entry, Operation

NODES = 2_000_000

# Of an AttributeProto.
_FLOAT, _INT, _STRING, _TENSOR, _GRAPH, _FLOATS, _INTS, _STRINGS, _TENSORS, _GRAPHS = range(2, 12)
_REFERENCE, _SPARSE = 21, 22
_CONSTANTS = {
    "value_float": _FLOAT,
    "value_int": _INT,
    "value_string": _STRING,
    "value_floats": _FLOATS,
    "value_ints": _INTS,
    "value_strings": _STRINGS,
}

Scope = ChainMap[str, int | None]
"""For the name of a value, its place among the tensors found, unless it is computed."""


@dataclass(slots=True)
class _Node:
    name: str = ""
    op: str = ""
    domain: str = ""
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    attributes: list[Field] = field(default_factory=list)
    integers: dict[str, int] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return joined(self.op, self.name, " ") if self.name else self.op[: limits.NAME_LENGTH]


class Graphs:
    def __init__(self, wire: Wire, tensors: Tensors) -> None:
        self._wire = wire
        self._tensors = tensors
        self._found: list[tuple[str, Entry]] = []
        self._notes: dict[int, str] = {}
        self._feeds: dict[int, Operation] = {}

    def entries(self) -> Iterator[tuple[str, Entry]]:
        """In the order of their first use, and then those that nothing uses."""
        for place, note in self._notes.items():
            name, entry = self._found[place]
            yield name, replace(entry, note=note, feeds=self._feeds.get(place), is_operand=True)
        yield from (found for place, found in enumerate(self._found) if place not in self._notes)

    def add_graph(self, graph: Field, outer: Scope | None = None, prefix: str = "") -> None:
        scope = Scope() if outer is None else outer.new_child()
        limits.check(self._wire.storage.name, len(scope.maps), limits.NESTING, "levels of nesting")
        nodes: list[_Node] = []
        with surviving(self._tensors.faults):
            for item in self._wire.fields(graph):
                limits.check(self._wire.storage.name, len(nodes), NODES, "nodes in a graph")
                with surviving(self._tensors.faults):
                    if item.number == 1:
                        nodes.append(self._node(item))
                    elif item.number in (5, 15):
                        make = self._tensors.dense if item.number == 5 else self._tensors.sparse
                        name, entry = make(item)
                        if name or not self._wire.is_cut(item):
                            scope[name] = self._keep(joined(prefix, name, "/"), entry)
                    elif item.number == 11 and outer is not None:
                        scope.maps[0].setdefault(self._name(item), None)
        self._add_nodes(nodes, scope, prefix)

    def add_function(self, function: Field) -> None:
        """Its names are its own, so they are listed under that of the function."""
        prefix = self._name(function)
        nodes: list[_Node] = []
        for item in self._wire.fields(function):
            limits.check(self._wire.storage.name, len(nodes), NODES, "nodes in a graph")
            if item.number == 7:
                nodes.append(self._node(item))
            elif item.number == 11:  # The default of an attribute.
                nodes.append(_Node(op=prefix, attributes=[item]))
        self._add_nodes(nodes, Scope(), prefix)

    def _add_nodes(self, nodes: list[_Node], scope: Scope, prefix: str) -> None:
        for node in nodes:
            places = [scope.get(name) if name else None for name in node.inputs]
            inputs = tuple("" if place is None else self._found[place][0] for place in places)
            for number, place in enumerate(places):
                if place is not None and place not in self._notes:
                    self._notes[place] = f"input {number} of {node.title}"
                    self._feeds[place] = Operation(node.op, inputs, node.integers)
            for name in node.outputs:
                scope[name] = None
            # The one value of a ConstantOfShape is a setting, not data.
            for attribute in node.attributes if node.op != "ConstantOfShape" else ():
                with surviving(self._tensors.faults):
                    self._add_attribute(node, attribute, scope, prefix)

    def _add_attribute(self, node: _Node, attribute: Field, scope: Scope, prefix: str) -> None:
        key = self._name(attribute)
        output = node.outputs[0] if node.outputs else ""
        is_constant = node.op == "Constant"
        name = joined(prefix, output if is_constant else joined(output, key), "/")
        entries, numbers = [], set()
        for item in self._wire.fields(attribute):
            numbers.add(item.number)
            if item.number in (_GRAPH, _GRAPHS):
                self.add_graph(item, scope, prefix)
            elif item.number in (_TENSOR, _TENSORS):
                entries.append(self._tensors.dense(item, name)[1])
            elif item.number == _SPARSE:
                entries.append(self._tensors.sparse(item, name)[1])
            elif item.number == _INT:
                node.integers[key] = item.value
            limits.check(self._wire.storage.name, len(entries), limits.TENSORS, "tensors")
        if not self._wire.is_cut(attribute) and _REFERENCE not in numbers:
            if is_constant and key in _CONSTANTS:
                entries.append(self._list(name, _CONSTANTS[key], attribute))
            elif node.domain == "ai.onnx.ml":  # Linear models and trees keep their weights so.
                entries += [self._list(name, n, attribute) for n in numbers & {_FLOATS, _INTS}]
        for entry in entries:
            place = self._keep(name, entry)
            if is_constant:
                scope[output] = place
            else:
                self._notes[place] = f"attribute of {node.title}"

    def _list(self, name: str, number: int, attribute: Field) -> Entry:
        """The numbers or strings in one field of an attribute."""
        chosen = (item for item in self._wire.fields(attribute) if item.number == number)
        scalar = number in (_FLOAT, _INT, _STRING)
        if number in (_STRING, _STRINGS):
            strings = [self._wire.text(item) for item in chosen]
            if scalar:
                return self._tensors.strings(name, strings or [""], ())
            return self._tensors.strings(name, strings, (len(strings),))
        packed = Repeated(self._wire)
        for item in chosen:
            packed.add(item)
        code = types.FLOAT if number in (_FLOAT, _FLOATS) else types.INT64
        return self._tensors.numbers(name, code, packed.storage(), scalar=scalar)

    def _keep(self, name: str, entry: Entry) -> int:
        self._found.append((name, entry))
        limits.check(self._wire.storage.name, len(self._found), limits.TENSORS, "tensors")
        return len(self._found) - 1

    def _name(self, message: Field) -> str:
        return next((self._wire.text(f) for f in self._wire.fields(message) if f.number == 1), "")

    def _node(self, message: Field) -> _Node:
        node, text = _Node(), self._wire.text
        for item in self._wire.fields(message):
            match item.number:
                case 1:
                    node.inputs.append(text(item))
                case 2:
                    node.outputs.append(text(item))
                case 3:
                    node.name = text(item)
                case 4:
                    node.op = text(item)
                case 5:
                    node.attributes.append(item)
                case 7:
                    node.domain = text(item)
        return node
