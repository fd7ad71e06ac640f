"""The weights of the graphs that a program hands to XNNPACK. They have no names."""

import numpy as np

from tensorloupe.formats.common.constants import Constants
from tensorloupe.formats.common.contents import surviving
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.formats.common.elements import encoding_named
from tensorloupe.formats.common.flatbuffers import Buffer, Table
from tensorloupe.formats.executorch.segments import NamedData, Place
from tensorloupe.storage.base import PartStorage, Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.snapshot import Step

_TYPES = {
    1: "float32",
    2: "float16",
    3: "int8",
    4: "uint8",
    5: "int32",
    6: "int8",
    7: "int32",
    8: "uint4",
    10: "uint4",
    12: "int32",
    14: "bfloat16",
}
_PAIR, _CONVOLUTION = (0, 1), (15, 16, 17)
# By their place in the union: what ONNX calls it, and the slots of its inputs.
_NODES = {
    1: ("Add", _PAIR),
    2: ("Gemm", (0, 1, 2)),
    7: ("Conv", _CONVOLUTION),
    8: ("Div", _PAIR),
    13: ("Conv", _CONVOLUTION),
    15: ("Mul", _PAIR),
    16: ("Sub", _PAIR),
    31: ("PRelu", _PAIR),
    37: ("MatMul", _PAIR),
    39: ("ConvTranspose", _CONVOLUTION),
}
_QUANTIZED = 2
_PER_CHANNEL, _PER_TENSOR, _PER_GROUP = 1, 2, 4
_HEADER_BYTES = 30


class Xnnpack:
    def __init__(self, constants: Constants, named: NamedData) -> None:
        self._constants, self._named = constants, named
        self._listed: dict[tuple[object, ...], str] = {}
        self._seen: set[int] = set()

    def add(self, storage: Storage, start: int, size: int) -> None:
        """One delegate, which lies in that range."""
        if start in self._seen:
            return
        self._seen.add(start)
        if start + _HEADER_BYTES > storage.size:
            raise Error(f"{cut_off(storage, start + max(size, _HEADER_BYTES), exactly=False)}.")
        header, at, data = storage.read(start, _HEADER_BYTES), start, start
        if header[4:8] == b"XH00":
            at, data = (start + int.from_bytes(header[n : n + 4], "little") for n in (10, 18))
        at = min(at, storage.size)
        graph = Buffer(PartStorage(storage.name, storage, at, storage.size - at)).root()
        names = {}
        for index in graph.indices(2):
            with surviving(self._constants.damage):
                value = graph.item(2, index)
                given = value.table(1)
                tensor = given.table(0) if value.integer(0, "B") == _QUANTIZED else given
                if tensor.integer(3):
                    names[tensor.integer(6)] = self._tensor(graph, data - at, tensor, given)
        for node in graph.tables(1):
            op, slots = _NODES.get(node.integer(0, "B"), ("", ()))
            inputs = [names.get(node.table(1).integer(slot), "") for slot in slots]
            self._constants.use(op, f"{op} in XNNPACK", inputs)

    def _tensor(self, graph: Table, data: int, tensor: Table, given: Table) -> str:
        constants, shape = self._constants, tensor.integers(2, "I")
        type_name = _TYPES.get(tensor.integer(0, "h"), "")
        digest, place = self._place(graph, data, tensor.integer(3))
        kind, coding = (0, given) if given is tensor else (given.integer(1, "B"), given.table(2))
        scales = None
        if kind in (_PER_CHANNEL, _PER_GROUP):
            slot = 2 if kind == _PER_CHANNEL else 4
            scales = (
                self._place(graph, data, coding.integer(slot)) if coding.integer(slot) else None
            )
        one = coding.real(0) if kind == _PER_TENSOR else 0
        key = digest or place, tuple(shape), type_name, scales, one
        if key in self._listed:
            return self._listed[key]
        name = f"xnnpack_{len(self._listed)}"
        is_padded = type_name == "uint4" and any(n % 2 for n in shape[-1:])
        encoding = encoding_named("" if is_padded else type_name)
        name = self._listed[key] = constants.add(
            name, constants.array(name, encoding, shape, *place)
        )
        steps = [Step("subtract", InMemory(np.array(8, np.int8)))] if type_name == "uint4" else []
        if kind == _PER_TENSOR:
            steps = constants.single(name, one, coding.integer(1, "i"))
        elif kind in (_PER_CHANNEL, _PER_GROUP):
            steps.append(self._scales(name, kind, coding, scales[1] if scales else None))
        constants.decode(name, *steps)
        return name

    def _scales(self, name: str, kind: int, coding: Table, place: Place | None) -> Step:
        constants, own = self._constants, f"{name}/scale"
        shape, is_grouped = constants[name].shape, kind == _PER_GROUP
        type_name, count = (
            ("bfloat16", coding.integer(5)) if is_grouped else ("float32", coding.integer(3))
        )
        if place is None:  # Older programs have them in the graph.
            slot = 3 if is_grouped and coding.vector(3)[1] else 0
            start, count = coding.vector(slot)
            type_name, place = (
                "bfloat16" if slot else "float32",
                Place(coding.buffer.storage, start),
            )
        lengths = [shape[0], count // max(shape[0], 1)] if is_grouped and shape else [count]
        array = constants.array(own, encoding_named(type_name), lengths, *place[:2])
        axis = None if is_grouped else coding.integer(1, "i")
        return Step("multiply", *constants.operand(constants.add(own, array), len(shape), axis))

    def _place(self, graph: Table, data: int, index: int) -> tuple[str, Place]:
        """With its key, if it has one, which is a digest of its bytes."""
        storage = graph.buffer.storage
        if graph.indices(6):
            return "", Place(storage, graph.item(6, index).vector(0)[0])
        given = graph.item(8, index)
        if key := given.text(2):
            return key, self._named.find(key)
        return "", Place(storage, data + given.integer(0, "Q"), given.integer(1, "Q"))
