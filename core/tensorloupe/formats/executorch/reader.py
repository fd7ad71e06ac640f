"""A program's constants, its delegates' among them, or the tensors of a `.ptd` file."""

from collections.abc import Sequence

from tensorloupe.formats.common.constants import Constants
from tensorloupe.formats.common.contents import Contents, surviving
from tensorloupe.formats.common.flatbuffers import Table
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.executorch.segments import NamedData, Place, Segments, laid_out
from tensorloupe.formats.executorch.xnnpack import Xnnpack
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Step
from tensorloupe.tensor.text import listed

_TENSOR, _TENSOR_LIST = 5, 10
_KERNEL_CALL, _DELEGATE_CALL = 1, 2
_OPERATIONS = {
    "convolution": "Conv",
    "addmm": "Gemm",
    "linear": "Gemm",
    "mm": "MatMul",
    "bmm": "MatMul",
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "embedding": "Gather",
    "permute_copy": "Transpose",
    "embedding_byte": "Gather",
}


def read(storage: Storage, folder: Folder) -> Contents:
    constants = Constants(storage, folder, "ExecuTorch")
    segments = Segments(storage, constants.damage)
    if segments.is_program:
        _Program(constants, segments, NamedData(segments, folder)).add()
        return constants.finish()
    for key, item in segments.named.items():
        with surviving(constants.damage):
            place, layout = segments.place_of(key), item.table(2)
            shape = layout.integers(1) if layout else [place.size or 0]
            code, order = layout.integer(0, "B"), layout.integers(2, "B")
            constants.add(key, laid_out(constants, key, code, shape, order, place))
    if not all(item.table(2) for item in segments.named.values()):
        message = f"{storage.name} holds bytes whose types and shapes only its .pte file knows."
        constants.contents.findings.append(Finding("left_out", "warning", (), message))
    return constants.finish()


class _Program:
    def __init__(self, constants: Constants, segments: Segments, named: NamedData) -> None:
        self._constants, self._segments, self._named = constants, segments, named
        self._xnnpack = Xnnpack(constants, named)
        self._listed: dict[tuple[object, ...], str] = {}
        self._closed: dict[str, None] = {}
        """The delegates whose own formats are not read."""

    def add(self) -> None:
        root, contents = self._segments.root, self._constants.contents
        for index in root.indices(1):
            with surviving(contents.damage):
                self._add_method(root.item(1, index))
        if self._closed:
            message = (
                f"{contents.source} keeps weights inside delegates that are not read: "
                f"{listed(list(self._closed), 3)}."
            )
            if not contents.entries:
                raise Error(message)
            contents.findings.append(Finding("left_out", "warning", (), message))

    def _add_method(self, method: Table) -> None:
        constants, names = self._constants, dict[int, str]()
        for index in method.indices(2):
            with surviving(constants.damage):
                if (value := method.item(2, index)).integer(0, "B") == _TENSOR:
                    names[index] = self._tensor(
                        f"{method.text(0)}/constant_{index}", value.table(1)
                    )
        for instruction in (each for chain in method.tables(5) for each in chain.tables(2)):
            kind, call = instruction.integer(0, "B"), instruction.table(1)
            with surviving(constants.damage):
                if kind == _KERNEL_CALL:
                    title, arguments = method.item(6, call.integer(0)).text(0), call.integers(1)
                    inputs, op = [names.get(n, "") for n in arguments], title.rpartition("::")[2]
                    if title.startswith("quantized_decomposed::") and inputs[:1] != [""]:
                        values = [method.item(2, n).table(1) for n in arguments[:4]]
                        self._dequantize(op, inputs, values)
                    constants.use(_OPERATIONS.get(op, op), title, inputs)
                elif kind == _DELEGATE_CALL:
                    self._add_delegate(method.item(7, call.integer(0)))

    def _tensor(self, name: str, tensor: Table) -> str:
        """Nothing unless it has stored values."""
        segments, root, extra = self._segments, self._segments.root, tensor.table(9)
        index, code, shape = tensor.integer(5), tensor.integer(0, "B"), tensor.integers(2)
        name = extra.text(1) or name
        if extra.integer(2, "B"):
            place = self._named.find(name)
        elif not index:
            return ""
        elif root.indices(2) and not tensor.table(6):
            place = Place(segments.storage, *root.item(2, index).vector(0))
        else:
            # One that has memory planned for it is a buffer, and these are its first values.
            part = root.item(6, extra.integer(0, "Q")) if tensor.table(6) else root.table(5)
            start, count = part.vector(1)
            if index >= count:
                raise Error(f"{segments.storage.name} is damaged: it lacks the values of {name!r}.")
            offset = segments.place(part.integer(0))[0] + root.buffer.number("Q", start + 8 * index)
            place = Place(segments.storage, offset)
        key = name if extra.integer(2, "B") else place, code, tuple(shape)
        if key not in self._listed:
            array = laid_out(self._constants, name, code, shape, tensor.integers(3, "B"), place)
            self._listed[key] = self._constants.add(name, array)
        return self._listed[key]

    def _dequantize(self, op: str, inputs: Sequence[str], values: Sequence[Table]) -> None:
        constants = self._constants
        if len(inputs) < 4 or op.startswith(("quantize", "choose")):
            return
        name, scales, zeros = inputs[:3]
        rank = len(constants[name].shape)
        steps = [Step("unknown", name=part) for part in (scales, zeros)]
        if op == "dequantize_per_tensor" and not scales:
            steps = constants.single(name, values[1].real(0, "d"), values[2].integer(0, "q"))
        elif scales and op.startswith(("dequantize_per_channel", "embedding_byte")):
            axis = values[3].integer(0, "q") if op == "dequantize_per_channel" else 0
            steps = [Step("subtract", *constants.operand(zeros, rank, axis))] if zeros else []
            steps.append(Step("multiply", *constants.operand(scales, rank, axis)))
        constants.decode(name, *steps)

    def _add_delegate(self, delegate: Table) -> None:
        segments, reference = self._segments, delegate.table(1)
        if delegate.text(0) != "XnnpackBackend":
            self._closed[delegate.text(0)] = None
        elif reference.integer(0, "B"):
            self._xnnpack.add(segments.storage, *segments.place(reference.integer(1)))
        else:
            inline = segments.root.item(3, reference.integer(1))
            self._xnnpack.add(segments.storage, *inline.vector(0))
