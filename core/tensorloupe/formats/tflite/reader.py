"""The constant tensors of a TFLite model's subgraphs, with their quantization."""

from tensorloupe.formats.common.constants import UNKNOWN_STEP, Constants
from tensorloupe.formats.common.contents import Contents, surviving
from tensorloupe.formats.common.elements import encoding_named
from tensorloupe.formats.common.flatbuffers import Buffer, Table
from tensorloupe.formats.common.folder import Folder
from tensorloupe.storage.base import Storage
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.snapshot import Step

# By their codes. Strings, resources and variants have no name.
_TYPES = (
    *("float32", "float16", "int32", "uint8", "int64", "", "bool", "int16", "complex64", "int8"),
    *("float64", "complex128", "uint64", "", "", "uint32", "uint16", "int4", "bfloat16", "int2"),
    *("uint4", "float8_e4m3fn", "float8_e5m2"),
)
_OPERATORS = {
    0: ("Add", "ADD"),
    3: ("Conv", "CONV_2D"),
    4: ("Conv", "DEPTHWISE_CONV_2D"),
    7: ("Gather", "EMBEDDING_LOOKUP"),
    9: ("Gemm", "FULLY_CONNECTED"),
    18: ("Mul", "MUL"),
    22: ("Reshape", "RESHAPE"),
    36: ("Gather", "GATHER"),
    39: ("Transpose", "TRANSPOSE"),
    41: ("Sub", "SUB"),
    44: ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    54: ("PRelu", "PRELU"),
    67: ("ConvTranspose", "TRANSPOSE_CONV"),
    126: ("MatMul", "BATCH_MATMUL"),
    132: ("Conv", "CONV_3D"),
}
_PASSING_ON = (6, 124)
"""DEQUANTIZE and DENSIFY."""
_BLOCKWISE = 2


def read(storage: Storage, folder: Folder) -> Contents:
    constants, model = Constants(storage, folder, "TFLite"), Buffer(storage).root()
    listed: dict[tuple[object, ...], str] = {}
    for number in model.indices(2):
        with surviving(constants.damage):
            _Subgraph(constants, model, model.item(2, number), listed).add()
    with surviving(constants.damage):
        constants.contents.describe("version", model.integer(0))
        constants.contents.describe("description", model.text(3))
    return constants.finish()


class _Subgraph:
    def __init__(
        self,
        constants: Constants,
        model: Table,
        graph: Table,
        listed: dict[tuple[object, ...], str],
    ) -> None:
        self._constants, self._model, self._graph = constants, model, graph
        self._storage = model.buffer.storage
        self._listed = listed
        """Signatures such as prefill and decode each name the same weights."""
        self._names: dict[int, str] = {}

    def add(self) -> None:
        graph, damage, new = self._graph, self._constants.damage, []
        for index in graph.indices(0):
            with surviving(damage):
                if self._add_tensor(index, tensor := graph.item(0, index)):
                    new.append((self._names[index], tensor))
        for name, tensor in new:
            steps = [UNKNOWN_STEP]
            with surviving(damage):
                steps = self._steps(name, tensor.table(4))
            self._constants.decode(name, *steps)
        for operator in graph.tables(3):
            kind = self._model.item(1, operator.integer(0))
            code = max(kind.integer(0, "b"), kind.integer(3, "i"))
            inputs = [self._names.get(index, "") for index in operator.integers(1)]
            if code in _PASSING_ON and any(inputs):
                self._names |= dict.fromkeys(operator.integers(2), inputs[0])
            else:
                op, title = _OPERATORS.get(code, ("Other", kind.text(1) or f"operator {code}"))
                self._constants.use(op, title, inputs)

    def _add_tensor(self, index: int, tensor: Table) -> bool:
        """Whether it is a constant that has not been listed yet."""
        holder, offset, size = self._place(tensor)
        if not size:
            return False
        shape, code = tensor.integers(0), tensor.integer(1, "B")
        start, count = tensor.table(4).vector(2)
        key = holder, offset, code, tuple(shape), tensor.buffer.read(start, 4 * min(count, 16))
        if key in self._listed:
            self._names[index] = self._listed[key]
            return False
        name = tensor.text(3) or f"tensor_{index}"
        is_read = code < len(_TYPES) and not tensor.table(6)  # That is its sparsity.
        encoding = encoding_named(_TYPES[code] if is_read else "")
        array = self._constants.array(name, encoding, shape, holder, offset, size)
        self._names[index] = self._listed[key] = self._constants.add(name, array)
        return True

    def _place(self, tensor: Table) -> tuple[Storage | str, int, int]:
        if wanted := tensor.integer(10):
            for each in self._model.tables(9):
                if each.integer(0) == wanted:
                    file = self._model.item(8, each.integer(1)).text(0)
                    return file, each.integer(2, "Q"), each.integer(3, "Q")
        if not tensor.integer(2):
            return self._storage, 0, 0
        buffer = self._model.item(4, tensor.integer(2))
        if (offset := buffer.integer(1, "Q")) > 1:  # Past 2 GB, values follow the flatbuffer.
            return self._storage, offset, buffer.integer(2, "Q")
        return self._storage, *buffer.vector(0)

    def _steps(self, name: str, given: Table) -> list[Step]:
        constants, codes = self._constants, self._constants[name]
        if details := given.integer(4, "B"):
            return self._blocks(name, given.table(5)) if details == _BLOCKWISE else [UNKNOWN_STEP]
        if not given.vector(2)[1] or (codes.dtype.kind == "f" and codes.dtype.itemsize > 1):
            return []

        def part(leaf: str, slot: int, type_name: str) -> str:
            start, count = given.vector(slot)
            encoding, own = encoding_named(type_name), f"{name}/{leaf}"
            array = constants.array(own, encoding, [count], self._storage, start)
            is_needed = slot == 2 or isinstance(array, Unreadable) or array.values().any()
            return constants.add(own, array) if is_needed else ""

        scales, zeros = part("scale", 2, "float32"), part("zero_point", 3, "int64")
        rank, axis = len(codes.shape), given.integer(6, "i")
        steps = [Step("subtract", *constants.operand(zeros, rank, axis))] if zeros else []
        return [*steps, Step("multiply", *constants.operand(scales, rank, axis))]

    def _blocks(self, name: str, given: Table) -> list[Step]:
        """The scales and zero points are tensors, and the blocks lie along the last axis."""
        shape, size = self._constants[name].shape, given.integer(2, "i")
        scales, zeros = (self._names.get(given.integer(slot, "i"), "") for slot in (0, 1))
        if not (scales and shape and size > 0) or shape[-1] % size or given.vector(3)[1]:
            return [UNKNOWN_STEP]
        grid = (*shape[:-1], shape[-1] // size)
        steps = [Step("subtract", reshape(self._constants[zeros], grid), zeros)] if zeros else []
        return [*steps, Step("multiply", reshape(self._constants[scales], grid), scales)]
