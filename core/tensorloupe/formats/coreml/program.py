"""An ML program's constants, and the `constexpr` operations that decompress them."""

import struct
from math import prod
from typing import NamedTuple

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.constants import UNKNOWN_STEP, Constants
from tensorloupe.formats.common.contents import surviving
from tensorloupe.formats.common.elements import encoding_named
from tensorloupe.formats.common.external import Lost
from tensorloupe.formats.common.protobuf import Message
from tensorloupe.formats.common.varints import Varints
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import UNKNOWN
from tensorloupe.tensor.snapshot import Step

_TYPES = {
    1: "bool",
    10: "float16",
    11: "float32",
    12: "float64",
    13: "bfloat16",
    21: "int8",
    22: "int16",
    23: "int32",
    24: "int64",
    25: "int4",
    31: "uint8",
    32: "uint16",
    33: "uint32",
    34: "uint64",
    35: "uint4",
    36: "uint2",
    37: "uint1",
    38: "uint6",
    39: "uint3",
    40: "float8_e4m3fn",
    41: "float8_e5m2",
}
_OPERATIONS = {
    "conv": "Conv",
    "conv_transpose": "ConvTranspose",
    "linear": "Gemm",
    "matmul": "MatMul",
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "gather": "Gather",
    "lstm": "LSTM",
    "gru": "GRU",
    "quantize": "FakeQuantize",
    "dequantize": "FakeQuantize",
}
_FIRST_INPUTS = ("x", "input", "y", "weight", "gamma", "bias", "beta")
_CODES = ("quantized_data", "data", "indices", "nonzero_data", "indices_nonzero_data", "source_val")
_VARINT_FIELDS = (2, 3, 5)
_BLOB = struct.Struct("<I4xQQ")
_SENTINEL = 0xDEADBEEF
_BLOB_PLACE = 5


class _Value(NamedTuple):
    """A constant, and what has been done to it. It is listed once something uses it."""

    name: str
    message: Message
    steps: tuple[Step, ...] = ()
    layout: tuple[str, tuple[int, ...]] | None = None
    """Its type and shape, where the program gives packed values as a string of bytes."""


class Program:
    def __init__(self, constants: Constants, home: str) -> None:
        self._constants, self._home = constants, home
        self._source = constants.contents.source
        self._listed: dict[object, str] = {}

    def add(self, program: Message) -> None:
        for _, function in sorted(program.mapping(2).items(), key=lambda item: item[0] != "main"):
            for block in function.mapping(3).values():
                self._add_block(block, {}, 0)

    def _add_block(self, block: Message, values: dict[str, _Value], depth: int) -> None:
        limits.check(self._source, depth, limits.NESTING, "levels of nesting")
        for operation in block.children(3):
            with surviving(self._constants.damage):
                if not operation.is_cut:
                    self._add_operation(operation, values)
                for inner in operation.children(4):
                    self._add_block(inner, values, depth + 1)
        for value in values.values() if block.is_cut else ():  # Their users may be lost.
            if _BLOB_PLACE in value.message:
                self._constants.decode(self._list(value), *value.steps)

    def _add_operation(self, operation: Message, values: dict[str, _Value]) -> None:
        kind, outputs = operation.text(1), list(operation.children(3))
        name, attributes = outputs[-1].text(1) if outputs else "", operation.mapping(5)
        if kind == "const":
            if "val" in attributes:
                values[name] = _Value(name, attributes["val"])
            return
        is_decoder = kind.startswith("constexpr_")
        given = {k: _Value(f"{name}/{k}", v) for k, v in attributes.items() if is_decoder}
        for key, argument in operation.mapping(2).items():
            for number, binding in enumerate(argument.children(1)):
                own = f"{key}_{number}" if number else key
                if 2 in binding:
                    given[own] = _Value(f"{name}/{own}", binding.child(2))
                elif binding.text(1) in values:
                    given[own] = values[binding.text(1)]
        if is_decoder and (key := next((key for key in _CODES if key in given), "")):
            codes = given[key]
            if codes.name == f"{name}/{key}":
                codes = codes._replace(name=name)
            values[name] = self._decoded(kind, codes, given, _type_of(outputs[-1].child(2))[1])
            if len(outputs) > 1:  # A sparse operation passes its mask on.
                masks = (value for key, value in given.items() if key.endswith("_mask"))
                values |= {outputs[0].text(1): mask for mask in masks}
            return
        keys = [*(key for key in _FIRST_INPUTS if key in given), *sorted(given)]
        used = [given[key] for key in dict.fromkeys(keys) if _is_data(given[key].message)]
        names = [self._list(value) for value in used]
        for listed, value in zip(names, used, strict=True):
            self._constants.decode(listed, *value.steps)
        computed = [] if given.keys() & {"x", "input"} else [""]
        self._constants.use(_OPERATIONS.get(kind, kind), f"{kind} {name}", computed + names)

    def _decoded(
        self, kind: str, codes: _Value, given: dict[str, _Value], shape: list[int]
    ) -> _Value:
        constants, rank = self._constants, len(shape)

        def operand(key: str, axis: int | None = None) -> tuple[LazyArray, str]:
            return constants.operand(self._list(given[key]), rank, axis)

        steps, layout = [UNKNOWN_STEP], codes.layout
        is_old = "shape" in given  # Before iOS 18, indices and masks are strings of bytes.
        match kind.removeprefix("constexpr_"):
            case "cast":
                steps = []
            case "affine_dequantize" if given.keys() >= {"axis", "scale", "zero_point"}:
                axis = self._array(given["axis"])
                if axis.size == 1 and axis.dtype.kind == "i":
                    along = int(axis.values().reshape(-1)[0])
                    steps = [Step("subtract", *operand("zero_point", along))]
                    steps.append(Step("multiply", *operand("scale", along)))
            case "blockwise_shift_scale" if "scale" in given:
                steps = [Step("subtract", *operand("offset"))] if "offset" in given else []
                steps.append(Step("multiply", *operand("scale")))
            case "lut_to_dense" if "lut" in given:
                table, part = operand("lut")
                steps = [UNKNOWN_STEP._replace(name=part)]
                bits = table.size.bit_length() - 1
                if is_old and f"uint{bits}" in _TYPES.values():
                    layout = f"uint{bits}", tuple(shape)
                    steps = [Step("look_up", reshape(table, (1,) * rank + (-1,)), part)]
                elif not is_old and table.shape[-1:] == (1,):
                    steps = [Step("look_up", reshape(table, table.shape[:-1]), part)]
                steps += map(_for_weight, given["lut"].steps)
            case "sparse_to_dense" if "mask" in given:
                if is_old:
                    given["mask"] = given["mask"]._replace(layout=("uint1", tuple(shape)))
                steps = [Step("scatter", *operand("mask"))]
        return codes._replace(steps=(*codes.steps, *steps)[: limits.NESTING], layout=layout)

    def _list(self, value: _Value) -> str:
        """Functions share their blobs, and one value may have several users."""
        blob = value.message.child(_BLOB_PLACE)
        key = (blob.text(1), blob.integer(2), value.name) if blob.fields else value.message
        if key not in self._listed:
            self._listed[key] = self._constants.add(value.name, self._array(value))
        return self._listed[key]

    def _array(self, value: _Value) -> LazyArray:
        name, message, constants = value.name, value.message, self._constants
        type_name, lengths = value.layout or _type_of(message.child(2))
        encoding, shape = (
            encoding_named(type_name),
            limits.checked_shape(self._source, name, lengths),
        )
        if _BLOB_PLACE in message:
            blob = message.child(_BLOB_PLACE)
            file, at = (
                self._home + blob.text(1).removeprefix("@model_path/"),
                max(blob.integer(2), 0),
            )
            try:
                holder = constants.external.holder(name, file, at + _BLOB.size)
            except Lost as lost:
                return Unreadable(encoding.dtype if encoding else UNKNOWN, shape, str(lost))
            sentinel, size, offset = _BLOB.unpack(holder.read(at, _BLOB.size))
            if sentinel != _SENTINEL:
                raise Error(f"{holder.name} is damaged, or of another model: it lacks {name!r}.")
            return constants.array(name, encoding, shape, file, offset, size)
        tensor = message.child(3).child(1)
        number = min(tensor.fields, default=1)
        data = tensor.child(number).packed(1)
        if encoding and number in _VARINT_FIELDS and prod(shape) <= data.size:
            data = Varints(data, prod(shape), min(encoding.block_bytes, 8), name)
        return constants.array(name, encoding, shape, data, 0, data.size)


def _type_of(value_type: Message) -> tuple[str, list[int]]:
    tensor = value_type.child(1)
    shape = [dimension.child(1).integer(1) for dimension in tensor.children(3)]
    return _TYPES.get(tensor.integer(1), ""), shape


def _is_data(value: Message) -> bool:
    """Strides, axes, flags and names are constants too, but they are settings of an operation."""
    type_name, shape = _type_of(value.child(2))
    is_setting = type_name in ("int32", "bool") and prod(shape[: limits.RANK]) <= limits.RANK
    return _BLOB_PLACE in value or bool(type_name and not is_setting)


def _for_weight(step: Step) -> Step:
    """A table that is itself quantized has one scale for all of its levels."""
    table = step.operand
    if table is None or table.shape[-2:] != (1, 1):
        return step._replace(kind="unknown")
    return step._replace(operand=reshape(table, table.shape[:-2]))
