"""An IR's constants, and the arithmetic by which its graph decompresses them."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.code_levels import NF4_LEVELS
from tensorloupe.formats.common.constants import UNKNOWN_STEP, Constants
from tensorloupe.formats.common.contents import Contents, surviving
from tensorloupe.formats.common.elements import bit_fields, encoding_named
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.openvino.document import Layer, read_layers
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import is_integral
from tensorloupe.tensor.names import natural_key
from tensorloupe.tensor.snapshot import Step

_TYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    "boolean": "bool",
    "bf16": "bfloat16",
    "nf4": "uint4",
    "f4e2m1": "float4_e2m1fn",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
}
_OPERATIONS = {
    "Convolution": "Conv",
    "GroupConvolution": "Conv",
    "ConvolutionBackpropData": "ConvTranspose",
    "GroupConvolutionBackpropData": "ConvTranspose",
    "ScaledDotProductAttention": "Softmax",  # What it takes is a mask, and no weight.
    "Multiply": "Mul",
    "Subtract": "Sub",
}


class _Value(NamedTuple):
    """What a layer gives that has only done `steps` to the constant `name`."""

    name: str = ""
    steps: tuple[Step, ...] = ()


def read(storage: Storage, folder: Folder) -> Contents:
    constants = Constants(storage, folder, "OpenVINO IR")
    layers = read_layers(storage, constants.contents)
    version = str(constants.contents.metadata.get("version"))
    if re.fullmatch("[0-9]", version):
        raise Error(f"{storage.name} is an IR of version {version}; only 10 and later are read.")
    file = re.sub(r"\.[^.]*$", "", folder.name_of(storage)) + ".bin"
    values: dict[Layer, _Value] = {}
    for layer in layers:
        if layer.type == "Const":
            with surviving(constants.damage):
                values[layer] = _constant(constants, layer, file)
    for layer in layers:
        ports = sorted(layer.inputs, key=natural_key)
        inputs = [values.get(layer.inputs[port], _Value()) for port in ports]
        with surviving(constants.damage):
            if value := _passed_on(constants, layer, inputs):
                values[layer] = value
                continue
        for name, steps in inputs:
            if any(step.kind != "reshape" for step in steps):
                constants.decode(name, *steps)
        op = _OPERATIONS.get(layer.type, layer.type)
        if op == "MatMul" and layer.data.get("transpose_b") == "true":
            op = "Gemm"
        constants.use(op, f"{layer.type} {layer.name}", [value.name for value in inputs])
    contents = constants.finish()
    holder = storage.name.removesuffix(folder.name_of(storage)) + file
    contents.entries = {name: replace(e, file=holder) for name, e in contents.entries.items()}
    return contents


def _constant(constants: Constants, layer: Layer, file: str) -> _Value:
    data, kind = layer.data, layer.data.get("element_type", "")
    numbers = [data.get("offset", ""), data.get("size", "")]
    numbers += data.get("shape", "").replace(",", " ").split()
    if not all(re.fullmatch("[0-9]{1,19}", number) for number in numbers):
        source = constants.contents.source
        raise Error(f"{source} is damaged: the place or shape of {layer.name!r} is no number.")
    offset, size, *shape = map(int, numbers)
    encoding = bit_fields(1, "big") if kind == "u1" else encoding_named(_TYPES.get(kind, ""))
    array = constants.array(
        layer.name, encoding, shape, file, offset, size if 0 not in shape else 0
    )
    name = constants.add(layer.name or "Constant", array)
    if kind != "nf4":
        return _Value(name)
    levels = np.array(NF4_LEVELS, np.float32).reshape((1,) * min(len(shape), 31) + (-1,))
    return _Value(name, (Step("look_up", InMemory(levels)),))


def _passed_on(constants: Constants, layer: Layer, inputs: list[_Value]) -> _Value | None:
    """None unless the layer only converts, decompresses or reshapes a constant."""
    if not inputs or not all(value.name for value in inputs):
        return None
    name, steps = inputs[0]
    if layer.type == "Convert":
        return inputs[0]
    codes = constants[name]
    if codes.dtype.itemsize > 1 or codes.dtype.kind == "b" or len(steps) > limits.NESTING:
        return None
    shape = next((step.shape for step in reversed(steps) if step.shape), codes.shape)
    other = constants[inputs[-1].name]
    if len(inputs) == 2 and layer.type in ("Subtract", "Multiply"):
        operand, part = constants.operand(inputs[1].name, len(shape))
        step = Step("subtract" if layer.type == "Subtract" else "multiply", operand, part)
        return _Value(name, (*steps, UNKNOWN_STEP if inputs[1].steps else step))
    if layer.type == "Reshape" and is_integral(other.dtype) and other.size <= limits.RANK:
        if isinstance(other, Unreadable):
            return _Value(name, (*steps, UNKNOWN_STEP))
        lengths = other.values().reshape(-1).astype(np.int64).tolist()
        lengths = [n or old for n, old in zip(lengths, (*shape, *lengths), strict=False)]
        return _Value(name, (*steps, Step("reshape", shape=reshape(codes, lengths).shape)))
    if layer.type == "Gather" and len(codes.shape) == 1 and other.size == 1 and len(inputs) == 3:
        indices = constants[inputs[1].name]  # Into a codebook.
        table = reshape(codes, (1,) * len(indices.shape) + codes.shape)
        return _Value(inputs[1].name, (Step("look_up", table, name),))
    return None
